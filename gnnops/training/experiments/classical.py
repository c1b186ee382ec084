"""Nested choice of settings for the models with no network, on the same splits as the networks."""

from collections.abc import Callable, Sequence
from importlib import import_module
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnops._extras import require
from gnnops.data import DataError, Dataset
from gnnops.models import Network
from gnnops.models.classical.candidates import CLASSIFIERS, MODELS, Learned, Learner, workers
from gnnops.training.splits import Split
from gnnops.training.tasks import CLASSIFICATION, Task, level_of, targets_of, task_of

_INNER_FOLDS = 3


class Fold(NamedTuple):
    settings: dict[str, Any]
    validation: float
    scores: dict[str, float]  # every metric, on the test graphs
    model: Callable[[], Network] | None
    outputs: Tensor  # on the test graphs


def checked_task(name: str, data: Dataset, task: Task | None = None) -> Task:
    task = task or task_of(data)
    if level_of(data) != "graph":
        raise DataError(f"{data.name}: {name} needs targets for graphs, and not for nodes")
    if name in CLASSIFIERS and task.name != CLASSIFICATION.name:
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
    data = data[:] if data.mapped else data  # which also checks what was in the files
    task, y, joblib = checked_task(name, data, task), targets_of(data), import_module("joblib")

    def outputs(learned: Learned, test: Tensor) -> tuple[Tensor, Tensor]:
        return learned.outputs(test), y[test]

    def improve(best: Fold | None, fold: int, settings: Any, learn: Learner) -> Fold:
        """The test graphs are scored while a candidate is in memory, but never decide."""
        train, inner = plans[fold]
        validation = fmean(task.score(*outputs(learn(own, False), held)) for own, held in inner)
        task.require_defined(validation)
        if best is not None and task.sign * best.validation >= task.sign * validation:
            return best
        learned = learn(train, True)
        scores = task.scores(*(tested := outputs(learned, splits[fold].test)), data.schema.targets)
        return Fold(settings, validation, scores, learned.model, tested[0])

    plans = [_inner_splits(splits, fold) for fold in range(len(splits))]
    chosen: list[Any] = [None] * len(splits)
    with joblib.Parallel(workers(len(data)), prefer="threads") as parallel:
        for settings, learn in MODELS[name](data):
            chosen = parallel(
                joblib.delayed(improve)(best, fold, settings, learn)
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
