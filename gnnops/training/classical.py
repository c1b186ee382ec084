"""Graph kernels and other models with no network, on the same splits as the networks."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gnnops._extras import require
from gnnops.data import DataError, Dataset
from gnnops.training.splits import Split
from gnnops.training.tasks import CLASSIFICATION, Task, level_of, targets_of, task_of

Positions = NDArray[np.int64]
Classifier = Callable[[Positions, Positions, bool], tuple[NDArray[Any], NDArray[Any]]]
"""Learns from the graphs at the first positions. Returns the classes among them, and a score for
each of those for the graphs at the second. The flag is set when these are the test graphs."""
Candidates = Iterator[tuple[dict[str, Any], Classifier]]

_ROUNDS = [{"n_iter": rounds} for rounds in range(1, 6)]
_CURVE_TREES = 1000
_PENALTIES = (1, 10, 100, 1000)
_INNER_FOLDS = 3


def _kernels() -> Any:
    return import_module("gnnops.graph_kernels")


def _svms(kernel: str, grid: list[dict[str, Any]], data: Dataset, **fixed: Any) -> Candidates:
    """A Gram matrix uses no class, so one over all graphs serves every fold."""
    svm, y = import_module("sklearn.svm"), data.whole.y.numpy()

    def classify(matrix: Any, penalty: float, train: Positions, test: Positions, _: bool) -> Any:
        machine = svm.SVC(C=penalty, kernel="precomputed")
        machine.fit(matrix[np.ix_(train, train)], y[train])
        scores = machine.decision_function(matrix[np.ix_(test, train)])
        return machine.classes_, np.stack([-scores, scores], 1) if scores.ndim == 1 else scores

    for settings in grid:
        matrix = getattr(_kernels(), kernel)(normalize=True, **settings, **fixed).fit_transform(
            data
        )
        for penalty in _PENALTIES:
            yield settings | {"C": penalty}, partial(classify, matrix, penalty)


def _by_forest(trees: int, train: Any, y: NDArray[Any], test: Any) -> Any:
    forest = import_module("sklearn.ensemble").RandomForestClassifier
    fitted = forest(trees, class_weight="balanced", random_state=0).fit(train, y)
    return fitted.classes_, np.log(fitted.predict_proba(test) + 1e-9)


def _curve_forests(weights: str, data: Dataset) -> Candidates:
    """Each graph has its own weights, but the thresholds are those of a fold's training graphs."""
    curves, y = _kernels().FiltrationCurves, data.whole.y.numpy()
    weighted = curves(weights).with_weights(data)

    def classify(descriptor: str, train: Positions, test: Positions, final: bool) -> Any:
        fitted = curves("native", descriptor)
        known = fitted.fit_transform(weighted[train])
        trees = _CURVE_TREES if final else _CURVE_TREES // 10  # enough to rank two descriptors
        return _by_forest(trees, known, y[train], fitted.transform(weighted[test]))

    for descriptor in ("labels", "components"):
        yield {"descriptor": descriptor}, partial(classify, descriptor)


def _persistent_forests(data: Dataset) -> Candidates:
    """Features use no class, and a forest passes over the colours that its graphs lack."""
    persistent, y = _kernels().PersistentWL, data.whole.y.numpy()

    def classify(features: Any, train: Positions, test: Positions, _: bool) -> Any:
        return _by_forest(100, features[train], y[train], features[test])

    for settings in _ROUNDS[::2]:
        yield settings, partial(classify, persistent(cycles=True, **settings).fit_transform(data))


_MODELS: dict[str, Callable[[Dataset], Candidates]] = {
    "wl-kernel": partial(_svms, "WeisfeilerLehman", _ROUNDS),
    "wl-oa-kernel": partial(_svms, "OptimalAssignment", _ROUNDS),
    "wwl-kernel": partial(_svms, "WassersteinWL", _ROUNDS),
    "delta-2-lwl-kernel": partial(_svms, "WeisfeilerLehman", _ROUNDS, method="delta-2-lwl"),
    "shortest-path-kernel": partial(_svms, "ShortestPath", [{}]),
    "graphlet-kernel": partial(_svms, "Graphlet", [{"k": 3}, {"k": 4}]),
    "persistent-wl": _persistent_forests,
    "filtration-curves": partial(_curve_forests, "auto"),
    **{f"{kind}-curves": partial(_curve_forests, kind) for kind in ("degree", "ricci", "heat")},
}
NAMES = tuple(_MODELS)


class Fold(NamedTuple):
    settings: dict[str, Any]
    validation: float
    scores: dict[str, float]  # every metric, on the test graphs


def checked_task(name: str, data: Dataset, metric: str | None = None) -> Task:
    if name not in _MODELS:
        raise ValueError(f"unknown model {name!r}; those without a network are {', '.join(NAMES)}")
    task = task_of(data, metric)
    if task.name != CLASSIFICATION.name or level_of(data) != "graph":
        raise DataError(f"{data.name}: {name} needs one class for each graph")
    require("sklearn", "kernels")
    return task


def cross_validate(
    name: str,
    data: Dataset,
    splits: Sequence[Split],
    metric: str | None = None,
    on_candidate: Callable[[dict[str, Any]], None] | None = None,
) -> list[Fold]:
    """Chooses settings for each split without its test graphs, and then scores those.

    If the splits are three or more folds, the choice is nested: the other folds make three inner
    ones, and the chosen settings learn from them all. Otherwise it is made on the validation part.
    """
    task, y, joblib = checked_task(name, data, metric), targets_of(data), import_module("joblib")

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
    with joblib.Parallel(torch.get_num_threads(), prefer="threads") as parallel:
        for settings, classify in _MODELS[name](data):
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
