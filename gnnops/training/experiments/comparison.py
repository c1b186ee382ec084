"""Several models on the same splits, in a way that can be stopped and taken up again."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from gnnops._writing import locked, write_file
from gnnops.data import Dataset
from gnnops.data.files import PathLike
from gnnops.models import Network
from gnnops.models.options import require_at_least
from gnnops.training.distributed import from_leader, is_leader, processes
from gnnops.training.experiments.entries import Entry, lacks, parse_entries
from gnnops.training.experiments.jobs import Job, run_all
from gnnops.training.experiments.protocol import Protocol
from gnnops.training.experiments.report import Comparison, Summary
from gnnops.training.experiments.slots import earlier_settings, rules_of
from gnnops.training.experiments.study import Study
from gnnops.training.inference.predictions import runs_of
from gnnops.training.splits import Split
from gnnops.training.store.digests import described
from gnnops.training.tasks import level_of
from gnnops.training.transfer import inherited_options, record_for


def compare(
    names: Any,
    data: Dataset,
    *,
    task: str | None = None,
    split: str | Sequence[Split] | None = None,
    folds: int | None = None,
    validation: float | None = None,
    test: float | None = None,
    repeats: int = 1,
    seed: int = 0,
    metric: str | None = None,
    positive: Any = None,
    device: torch.device | str = "cpu",
    folder: PathLike | None = None,
    progress: Callable[[str], None] | bool = True,
    jobs: int = 1,
    init: Network | Sequence[Network] | PathLike | None = None,
    **shared: Any,
) -> Comparison:
    """Trains and tests each model on the same splits. It is what `gnnops train` runs.

    Args:
        names: the models, as a list, as a dict by label, or as one text with commas. Each is a
            name with any options of its own, as in "gin:hidden=128"; "package.module:Class"; a
            subclass of `Network`; or a function that makes one from a schema.
        task: "graph", "node" or "link"; by default, that for which `data` has targets.
        split, folds, validation, test: as for `make_splits`; or `split` is a list of splits.
        repeats: does it all again with the next seeds, which also draw new random splits.
        folder: keeps each run's state, model and result. Called again, it goes on from there.
        progress: whether a terminal or notebook shows a bar; or what to call with a line of text.
        jobs: how many runs train at once, each in a process of its own.
        init: a trained model, its runs or their folder, for the networks to start from as in
            `start_from`. `names` may then be None.
        shared: options of models and of `fit`, for each model that has them.

    A model that fails is listed in the result's `problems`, unless all do, or processes share it.
    """
    task, device, root = (
        task or level_of(data),
        torch.device(device),
        Path(folder) if folder else None,
    )
    seeds = range(seed, seed + repeats)
    require_at_least(1, repeats=repeats, jobs=jobs)
    initial, notes = [] if init is None else runs_of(init), list(data.notes)
    if initial:
        record_for(initial[0])  # which refuses what is no network
        names = (initial[0].name or type(initial[0])) if names is None else names
    kept = inherited_options(initial[0]) if initial else {}
    with ExitStack() as stack:
        rules = (
            from_leader(lambda: stack.enter_context(locked(root)) or rules_of(root)) if root else 2
        )
        shares = {"validation": validation, "test": test}
        protocol = Protocol(data, task, split, folds, shares, seeds, metric, positive, rules)

        def inherited(label: str, recipe: dict[str, Any]) -> dict[str, Any]:
            earlier = from_leader(lambda: earlier_settings(root, label)) if root else None
            return (earlier or recipe) | kept

        entries = parse_entries(names, task, shared, data, protocol.task.metric, inherited)
        if initial:
            _require_form(entries, initial[0])
        correlated = "consistency" in shared or any(e.settings.get("consistency") for e in entries)
        studies = [
            Study(one, protocol, device, root, progress, correlated, initial if one.record else ())
            for one in entries
        ]
        for study in studies:
            notes += study.check()
            if study.entry.record is not None and (unused := lacks(study.entry, shared)):
                notes.append(
                    f"{study.entry.label} has no option {', '.join(unused)}, so runs without"
                )
        found, problems = _results(studies, jobs)
        if len(problems) == len(entries):
            raise next(iter(problems.values()))

        notes += protocol.notes()
        if undefined := max((row.undefined for row in found.values()), default=0):
            notes.append(
                f"{undefined} test part(s) hold one class, so have no score, and do not count"
            )
        splits = protocol.splits(seed, entries[0].settings.get("disjoint", 0.0))
        sizes = [{part: getattr(one, part).shape[-1] for part in Split._fields} for one in splits]
        comparison = Comparison(
            *(data.name, task, protocol.task.metric, protocol.name, sizes[0], sizes),
            *(seed, str(device), processes()),
            [found[entry.label] for entry in entries if entry.label in found],
            protocol.baseline(),
            {label: " ".join(str(one).split()) or repr(one) for label, one in problems.items()},
            notes,
        )
        if root and is_leader():
            write_file(root / "results.json", comparison.to_json().encode())
    return comparison


def _require_form(entries: Sequence[Entry], trained: Network) -> None:
    name = record_for(trained).name
    for entry in (entry for entry in entries if entry.record is not None):
        if entry.name != name:
            raise ValueError(
                f"{entry.label} cannot start from a {name}; leave out the model's name"
            )
        for key, value in inherited_options(trained).items():
            if described(entry.options.get(key)) != described(value):
                raise ValueError(f"{entry.label}: the model that it starts from has {key}={value}")


def _results(
    studies: Sequence[Study], workers: int
) -> tuple[dict[str, Summary], dict[str, BaseException]]:
    """Reads the runs that are stored, and makes the others. Kernels come last, so that the other
    processes of a group need not wait while the first runs them."""
    ordered = sorted(studies, key=lambda study: study.entry.record is None)
    jobs = [Job(study, slots) for study in ordered for slots in study.batches_of_slots()]
    outcomes: list[Any] = from_leader(
        lambda: [[one.finished() for one in job.slots] for job in jobs]
    )
    pending = [position for position, runs in enumerate(outcomes) if not all(runs)]
    for number, outcome in run_all([jobs[position] for position in pending], workers).items():
        outcomes[pending[number]] = outcome
    found, problems = {}, {}
    for study in ordered:
        label, _, _, options, settings, _ = study.entry
        own = [outcome for job, outcome in zip(jobs, outcomes, strict=True) if job.study is study]
        if errors := [one for one in own if isinstance(one, BaseException)]:
            problems[label] = errors[0]
        elif all(runs := [run for one in own for run in one]):
            chosen = {key: described(one) for key, one in (options | settings).items()}
            found[label] = Summary.of(label, chosen, runs)
    return found, problems
