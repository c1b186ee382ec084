"""Several models on the same splits, in a way that can be stopped and taken up again."""

import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from gnnops._writing import locked, write_file
from gnnops.data import Dataset
from gnnops.data.files import PathLike
from gnnops.models.options import require_at_least
from gnnops.training.distributed import from_leader, is_leader, processes
from gnnops.training.experiments.entries import lacks, parse_entries
from gnnops.training.experiments.protocol import Protocol
from gnnops.training.experiments.report import Comparison, Summary
from gnnops.training.experiments.slots import earlier_settings, rules_of
from gnnops.training.experiments.study import Study
from gnnops.training.predictions import FAULTS
from gnnops.training.splits import Split
from gnnops.training.store.values import described
from gnnops.training.tasks import level_of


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
        shared: options of models and of `fit`, for each model that has them.

    A model that fails is listed in the result's `problems`, unless all do, or processes share it.
    """
    task, device, root = (
        task or level_of(data),
        torch.device(device),
        Path(folder) if folder else None,
    )
    seeds = range(seed, seed + repeats)
    require_at_least(1, repeats=repeats)
    found, problems, notes = {}, dict[str, Exception](), list(data.notes)
    with ExitStack() as stack:
        rules = (
            from_leader(lambda: stack.enter_context(locked(root)) or rules_of(root)) if root else 2
        )
        shares = {"validation": validation, "test": test}
        protocol = Protocol(data, task, split, folds, shares, seeds, metric, positive, rules)

        def inherited(label: str) -> dict[str, Any] | None:
            return from_leader(lambda: earlier_settings(root, label)) if root else None

        entries = parse_entries(names, task, shared, data, protocol.task.metric, inherited)
        correlated = "consistency" in shared or any(e.settings.get("consistency") for e in entries)
        studies = [Study(one, protocol, device, root, progress, correlated) for one in entries]
        for study in studies:
            notes += study.check()
            if study.entry.record is not None and (unused := lacks(study.entry, shared)):
                notes.append(
                    f"{study.entry.label} has no option {', '.join(unused)}, so runs without"
                )
        # Kernels come last, so that the other processes need not wait while the first runs them.
        for study in sorted(studies, key=lambda study: study.entry.record is None):
            label, _, network, options, settings, _ = study.entry
            try:
                if network or is_leader():
                    chosen = {key: described(one) for key, one in (options | settings).items()}
                    found[label] = Summary.of(label, chosen, list(study.runs()))
            except (*FAULTS, ImportError) as error:
                if network and processes() > 1:
                    raise  # the others may not have failed, and would be left in another run
                traceback.clear_frames(error.__traceback__)  # which hold the model's memory
                problems[label] = error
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
