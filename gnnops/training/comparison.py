"""Several models on the same splits, in a way that can be stopped and taken up again."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from gnnops.data import Dataset
from gnnops.training import saving, storage
from gnnops.training.distributed import is_leader, processes
from gnnops.training.entries import parse_entries
from gnnops.training.protocol import Protocol
from gnnops.training.report import Comparison, Summary
from gnnops.training.splits import Split, has_target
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
    folder: storage.PathLike | None = None,
    reading: Mapping[str, Any] | None = None,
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
        reading: is saved with each model, as its attribute of that name.
        shared: options of models and of `fit`, for each model that has them.

    A model that fails is listed in the result's `problems`, unless all do.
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
    study = Study(protocol, seeds, metric, device, root, reading or {}, progress, correlated)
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
                problems[entry.label] = error.with_traceback(None)
    if len(problems) == len(entries):
        raise next(iter(problems.values()))

    first = protocol.splits(seed, entries[0])[0]
    parts = (getattr(first, part) for part in Split._fields)
    unused = 0 if task != "graph" else int((~has_target(data)).sum())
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
        [
            *data.notes,
            *([f"{unused} graph(s) have no target, and are in no part"] if unused else []),
        ],
    )
    if root is not None and is_leader():
        storage.write_file(root / "results.json", comparison.to_json().encode())
    return comparison
