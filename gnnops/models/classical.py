"""The models that have no network: graph kernels under an SVM, and features under a forest.

Each gives its candidates, from which a comparison chooses.
"""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gnnops._backends import native
from gnnops._limits import require_memory
from gnnops.data import Dataset

Positions = NDArray[np.int64]
Classifier = Callable[[Positions, Positions, bool], tuple[NDArray[Any], NDArray[Any]]]
"""Learns from the graphs at the first positions. Returns the classes among them, and a score for
each of those for the graphs at the second. The flag is set when these are the test graphs."""
Candidates = Iterator[tuple[dict[str, Any], Classifier]]

_ROUNDS = [{"n_iter": rounds} for rounds in range(1, 6)]
_CURVE_TREES = 1000
_PENALTIES = (1, 10, 100, 1000)


def _kernels() -> Any:
    return import_module("gnnops.graph_kernels")


def _svms(kernel: str, grid: list[dict[str, Any]], data: Dataset, **fixed: Any) -> Candidates:
    """A Gram matrix uses no class, so one over all graphs serves every fold."""
    svm, y = import_module("sklearn.svm"), data.whole.y.numpy()

    # Beside the matrix, each fold in progress holds its training block and the SVM's cache.
    gram, held = 8 * len(data) ** 2, list[Any]()
    needed = gram + workers(len(data)) * _fold_bytes(len(data))
    require_memory(needed, f"the Gram matrix of {len(data):,} graphs, with a fold's copy,")

    def classify(penalty: float, train: Positions, test: Positions, _: bool) -> Any:
        machine = svm.SVC(C=penalty, kernel="precomputed")
        machine.fit(held[0][np.ix_(train, train)], y[train])
        scores = machine.decision_function(held[0][np.ix_(test, train)])
        return machine.classes_, np.stack([-scores, scores], 1) if scores.ndim == 1 else scores

    for settings in grid:
        held.clear()  # before the next is made
        transformer = getattr(_kernels(), kernel)(normalize=True, **settings, **fixed)
        held.append(transformer.fit_transform(data))
        for penalty in _PENALTIES:
            yield settings | {"C": penalty}, partial(classify, penalty)


def workers(graphs: int) -> int:
    """How many folds run at once: one for each thread, as far as half the memory left allows."""
    spare = (native.host_memory() - 8 * graphs**2) // (2 * _fold_bytes(graphs))
    return max(min(torch.get_num_threads(), int(spare)), 1)


def _fold_bytes(graphs: int) -> int:
    return 8 * graphs**2 + min(4 * graphs**2, 200 << 20) + 1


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


MODELS: dict[str, Callable[[Dataset], Candidates]] = {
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
