"""Nested choice of settings for the models with no network, on the same splits as the networks."""

from collections.abc import Callable, Sequence
from importlib import import_module
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnops._extras import require
from gnnops.data import DataError, Dataset
from gnnops.models.classical import MODELS, Classifier, workers
from gnnops.training.splits import Split
from gnnops.training.tasks import CLASSIFICATION, Task, level_of, targets_of, task_of

_INNER_FOLDS = 3


class Fold(NamedTuple):
    settings: dict[str, Any]
    validation: float
    scores: dict[str, float]  # every metric, on the test graphs


def checked_task(name: str, data: Dataset, task: Task | None = None) -> Task:
    task = task or task_of(data)
    if task.name != CLASSIFICATION.name or level_of(data) != "graph":
        raise DataError(f"{data.name}: {name} needs one class for each graph")
    require("sklearn", "kernels")
    return task


def cross_validate(
    name: str,
    data: Dataset,
    splits: Sequence[Split],
    task: Task | None = None,
    on_candidate: Callable[[dict[str, Any]], None] | None = None,
) -> list[Fold]:
    """Chooses settings for each split without its test graphs, and then scores those.

    If the splits are three or more folds, the choice is nested: the other folds make three inner
    ones, and the chosen settings learn from them all. Otherwise it is made on the validation part.
    """
    task, y, joblib = checked_task(name, data, task), targets_of(data), import_module("joblib")

    def outputs(classify: Classifier, train: Tensor, test: Tensor, final: bool = False) -> Any:
        classes, found = classify(train.numpy(), test.numpy(), final)
        scores = torch.full((len(test), data.schema.outputs), -1e9, dtype=torch.float64)
        scores[:, classes] = torch.from_numpy(found).double()
        return scores, y[test]

    def improve(best: Fold | None, fold: int, settings: Any, classify: Classifier) -> Fold:
        """The test graphs are scored while a candidate is in memory, but never decide."""
        train, inner = plans[fold]
        validation = fmean(task.score(*outputs(classify, *parts)) for parts in inner)
        task.require_defined(validation)
        if best is not None and best.validation >= validation:
            return best
        return Fold(
            settings, validation, task.scores(*outputs(classify, train, splits[fold].test, True))
        )

    plans = [_inner_splits(splits, fold) for fold in range(len(splits))]
    chosen: list[Any] = [None] * len(splits)
    with joblib.Parallel(workers(len(data)), prefer="threads") as parallel:
        for settings, classify in MODELS[name](data):
            chosen = parallel(
                joblib.delayed(improve)(best, fold, settings, classify)
                for fold, best in enumerate(chosen)
            )
            if on_candidate is not None:
                on_candidate(settings)
    return chosen


def _inner_splits(splits: Sequence[Split], fold: int) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
    """The graphs that the final model learns from, and the (train, test) pairs that choose it."""
    own, others = splits[fold], [split.test for i, split in enumerate(splits) if i != fold]
    rest = torch.cat([own.train, own.validation]).sort().values
    if len(others) < 2 or not torch.equal(torch.cat(others).sort().values, rest):
        return own.train, [(own.train, own.validation)]
    held = [torch.cat(others[i::_INNER_FOLDS]) for i in range(min(_INNER_FOLDS, len(others)))]
    return rest, [(rest[~torch.isin(rest, part)], part) for part in held]
