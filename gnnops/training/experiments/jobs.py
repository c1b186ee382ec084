"""Dealing out the runs of a comparison: to this process, to workers, or to those of `torchrun`."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from gnnops._processes import in_processes
from gnnops._progress import is_watched, progress
from gnnops.training import distributed
from gnnops.training.experiments.report import Run
from gnnops.training.experiments.slots import Slot
from gnnops.training.experiments.study import Study
from gnnops.training.inference.predictions import FAULTS

_FAULTS = (*FAULTS, ImportError)


class Job(NamedTuple):
    """One run of a network, or the folds of a model that has none."""

    study: Study
    slots: list[Slot]


Outcomes = dict[int, list[Run] | BaseException]
"""By the jobs' positions. Those that follow a failure of the same model may be missing."""


def run_all(jobs: Sequence[Job], workers: int) -> Outcomes:
    if (count := distributed.processes()) == 1:
        return _in_workers(jobs, workers) if min(workers, len(jobs)) > 1 else _here(jobs)
    if workers > 1:
        raise ValueError("torchrun has started the processes already, so leave out jobs")
    networks = sum(job.study.entry.record is not None for job in jobs)
    if 0 < networks < count and jobs[0].study.protocol.level == "graph":
        return _here(jobs)
    own = range(distributed.rank(), len(jobs), count)
    with distributed.alone():
        found = {own[n]: one for n, one in _here([jobs[position] for position in own]).items()}
    return {n: one for part in distributed.from_all(found) for n, one in part.items()}


def _here(jobs: Sequence[Job]) -> Outcomes:
    """In a process group, all processes share each network's batches."""
    found: Outcomes = {}
    for position, (study, slots) in _pending(jobs, found):
        shared = study.entry.record is not None and distributed.processes() > 1
        try:
            if shared or distributed.is_leader():
                with distributed.alone(not shared):
                    found[position] = study.run(slots)
        except _FAULTS as error:
            if shared:
                raise  # the others may not have failed, and would be left in another run
            traceback.clear_frames(error.__traceback__)  # which hold the model's memory
            found[position] = error
    return found


def _pending(jobs: Sequence[Job], found: Outcomes) -> Iterator[tuple[int, Job]]:
    """Passes over the jobs of a model that has failed, and lets go of what a finished one held."""
    for position, job in enumerate(jobs):
        failed = (jobs[n].study for n, one in found.items() if isinstance(one, BaseException))
        if not any(study is job.study for study in failed):
            yield position, job
        if position + 1 == len(jobs) or jobs[position + 1].study is not job.study:
            job.study.release()


def _in_workers(jobs: Sequence[Job], workers: int) -> Outcomes:
    found: Outcomes = {}
    started: list[int] = []
    shown, device = jobs[0].study.progress, jobs[0].study.device

    def sendable() -> Iterator[Any]:
        for position, (study, slots) in _pending(jobs, found):
            try:
                own = study.for_worker(slots)
            except _FAULTS as error:
                found[position] = error
                continue
            started.append(position)
            yield partial(_work, own, slots)

    method, tell = "spawn" if device.type == "cuda" else "fork", shown if callable(shown) else id
    with progress(len(jobs), "training", "runs", shown=shown is True and is_watched()) as bar:
        for number, runs, error in in_processes(sendable(), min(workers, len(jobs)), tell, method):
            if error is not None and not isinstance(error, _FAULTS):
                raise error
            found[started[number]] = error or runs
            bar.update()
    return found


def _work(study: Study, slots: list[Slot], worker: int, tell: Callable[[str], None]) -> list[Run]:
    """`study` is this worker's own copy."""
    study.progress = tell
    if study.device == torch.device("cuda"):  # with no index, the workers take the cards in turn
        study.device = torch.device("cuda", worker % torch.cuda.device_count())
    return study.run(slots)
