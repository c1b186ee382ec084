"""Several models on the same splits, in a way that can be stopped and taken up again."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from gnnops.data import Dataset
from gnnops.data.files import PathLike
from gnnops.training import saving, storage
from gnnops.training.distributed import is_leader, processes
from gnnops.training.entries import parse_entries
from gnnops.training.protocol import Protocol
from gnnops.training.report import Comparison, Summary
from gnnops.training.splits import Split
from gnnops.training.study import Study
from gnnops.training.tasks import LINKS, level_of, task_of


def compare(
    names: str | Sequence[str],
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
    device: torch.device | str = "cpu",
    folder: PathLike | None = None,
    progress: Callable[[str], None] = lambda _: None,
    **shared: Any,
) -> Comparison:
    """Trains and tests each model on the same splits. It is what `gnnops train` runs.

    Args:
        names: networks and kernels, each with any options of its own, as in "gin:hidden=128".
        task: "graph", "node" or "link"; by default, that for which `data` has targets.
        split, folds, validation, test: as for `make_splits`; or `split` is a list of splits.
        repeats: does it all again with the next seeds, which also draw new random splits.
        folder: keeps each run's state, model and result. Called again, it goes on from there.
        shared: options of models and of `fit`, for each model that has them.

    A model that fails is listed in the result's `problems`, unless all do, or processes share it.
    """
    task, device = task or level_of(data), torch.device(device)
    entries = parse_entries(names, task, shared)
    if repeats < 1:
        raise ValueError(f"repeats must be at least 1, not {repeats}")
    shares = {k: v for k, v in (("validation", validation), ("test", test)) if v is not None}
    protocol = Protocol.of(data, task, split, folds, shares)
    metric = (LINKS.by(metric) if task == "link" else task_of(data, metric)).metric
    root = None if folder is None else Path(folder)
    seeds = range(seed, seed + repeats)
    correlated = "consistency" in shared or any(e.settings.get("consistency") for e in entries)
    study = Study(protocol, seeds, metric, device, root, progress, correlated)
    for entry in entries:
        study.check(entry)

    found, problems = {}, dict[str, Exception]()
    # Kernels come last, so that the other processes need not wait while the first runs them.
    for entry in sorted(entries, key=lambda entry: not entry.is_network):
        if entry.is_network or is_leader():
            try:
                runs = list(study.runs(entry))
                found[entry.label] = Summary.of(
                    entry.label, saving.encode_all(entry.options | entry.settings), runs
                )
            except (ValueError, MemoryError, torch.OutOfMemoryError) as error:
                if entry.is_network and processes() > 1:
                    raise  # the others may not have failed, and would be left in another run
                problems[entry.label] = error.with_traceback(None)
    if len(problems) == len(entries):
        raise next(iter(problems.values()))

    first = protocol.splits(seed, entries[0])[0]
    parts = (getattr(first, part) for part in Split._fields)
    notes = [*data.notes, *protocol.notes(first)]
    if metric == "ap" and task != "link" and len(classes := data.schema.classes or ()) == 2:
        notes.append(f"AP is that of the class {classes[1]!r}")
    if undefined := max((row.undefined for row in found.values()), default=0):
        notes.append(
            f"{undefined} test part(s) hold one class, so have no {metric}, and do not count"
        )
    comparison = Comparison(
        data.name,
        task,
        metric,
        protocol.name + (f", {repeats} times" if repeats > 1 else ""),
        {name: part.shape[-1] for name, part in zip(Split._fields, parts, strict=True)},
        seed,
        str(device),
        processes(),
        [found[entry.label] for entry in entries if entry.label in found],
        {label: str(error) for label, error in problems.items()},
        notes,
    )
    if root is not None and is_leader():
        storage.write_file(root / "results.json", comparison.to_json().encode())
    return comparison
