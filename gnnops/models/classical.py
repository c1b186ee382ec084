"""The models that have no network: graph kernels under an SVM, and features under a forest.

Each gives its candidates, from which a comparison chooses.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnops._backends import native
from gnnops._limits import require_memory
from gnnops.data import Dataset, Loader
from gnnops.models.base import Network
from gnnops.models.forest import Forest
from gnnops.models.kernel_machine import KernelMachine, fit_machine


class Learned(NamedTuple):
    outputs: Callable[[Tensor], Tensor]  # for the graphs at these positions, as a network's
    model: Callable[[], Network] | None = None  # makes the model that can be saved


Learner = Callable[[Tensor, bool], Learned]
"""Learns from the graphs at these positions. The flag says that test graphs will follow."""
Candidates = Iterator[tuple[dict[str, Any], Learner]]

_ROUNDS = [{"n_iter": rounds} for rounds in range(1, 6)]
_CURVE_TREES = 1000
_PENALTIES = (1, 10, 100, 1000)


def _kernels() -> Any:
    return import_module("gnnops.graph_kernels")


def _svms(kernel: str, grid: list[dict[str, Any]], data: Dataset, **fixed: Any) -> Candidates:
    """A Gram matrix uses no target, so one over all graphs serves every fold."""
    # Beside the matrix, each fold in progress holds its training block and the SVM's cache.
    gram, held = 8 * len(data) ** 2, list[Any]()
    needed = gram + workers(len(data)) * _fold_bytes(len(data))
    require_memory(needed, f"the Gram matrix of {len(data):,} graphs, with a fold's copy,")

    def learn(settings: dict[str, Any], penalty: float, train: Tensor, _: bool) -> Learned:
        machine = fit_machine(held[0], train, data.whole.y, penalty, data.schema.target_kind)

        def outputs(test: Tensor) -> Tensor:
            block = held[0][np.ix_(test.numpy(), machine.support.numpy())]
            return machine.outputs(torch.from_numpy(block), data.schema)

        def model() -> Network:
            found = KernelMachine(data.schema, kernel=kernel, settings=settings | fixed)
            found.keep(machine, data)
            return found

        return Learned(outputs, model)

    for settings in grid:
        held.clear()  # before the next is made
        transformer = getattr(_kernels(), kernel)(normalize=True, **settings, **fixed)
        held.append(transformer.fit_transform(data))
        for penalty in _PENALTIES:
            yield settings | {"C": penalty}, partial(learn, settings, penalty)


def workers(graphs: int) -> int:
    """How many folds run at once: one for each thread, as far as half the memory left allows."""
    spare = (native.host_memory() - 8 * graphs**2) // (2 * _fold_bytes(graphs))
    return max(min(torch.get_num_threads(), int(spare)), 1)


def _fold_bytes(graphs: int) -> int:
    return 8 * graphs**2 + min(4 * graphs**2, 200 << 20) + 1


def _colour_forests(data: Dataset) -> Candidates:
    prepared = Forest(data.schema).prepare(data)

    @lru_cache(1)  # on one split, validation and test share their forest
    def grown(train: tuple[int, ...]) -> Forest:
        model = Forest(data.schema)
        model.learn(prepared[list(train)])
        return model

    def learn(train: Tensor, _: bool) -> Learned:
        model = grown(tuple(train.tolist()))
        return Learned(
            lambda test: torch.cat(list(map(model, Loader(prepared[test], 512)))), lambda: model
        )

    yield {}, learn


def _by_forest(trees: int, data: Dataset, train: Tensor, known: Any, features: Any) -> Learned:
    """`known` are the features of the training graphs, and `features` gives those of others."""
    forest = import_module("sklearn.ensemble").RandomForestClassifier
    fitted = forest(trees, class_weight="balanced", random_state=0)
    fitted.fit(known, data.whole.y[train].numpy())

    def outputs(test: Tensor) -> Tensor:
        scores = np.full((len(test), data.schema.outputs), -1e9)
        scores[:, fitted.classes_] = np.log(fitted.predict_proba(features(test)) + 1e-9)
        return torch.from_numpy(scores)

    return Learned(outputs)


def _curve_forests(weights: str, data: Dataset) -> Candidates:
    """Each graph has its own weights, but the thresholds are those of a fold's training graphs."""
    curves = _kernels().FiltrationCurves
    weighted = curves(weights).with_weights(data)

    def learn(descriptor: str, train: Tensor, final: bool) -> Learned:
        fitted = curves("native", descriptor)
        known = fitted.fit_transform(weighted[train])
        trees = _CURVE_TREES if final else _CURVE_TREES // 10  # enough to rank two descriptors
        return _by_forest(trees, data, train, known, lambda test: fitted.transform(weighted[test]))

    for descriptor in ("labels", "components"):
        yield {"descriptor": descriptor}, partial(learn, descriptor)


def _persistent_forests(data: Dataset) -> Candidates:
    """Features use no class, and a forest passes over the colours that its graphs lack."""

    def learn(table: Any, train: Tensor, _: bool) -> Learned:
        return _by_forest(100, data, train, table[train.numpy()], lambda test: table[test.numpy()])

    for settings in _ROUNDS[::2]:
        table = _kernels().PersistentWL(cycles=True, **settings).fit_transform(data)
        yield settings, partial(learn, table)


MODELS: dict[str, Callable[[Dataset], Candidates]] = {
    "wl-kernel": partial(_svms, "WeisfeilerLehman", _ROUNDS),
    "wl-oa-kernel": partial(_svms, "OptimalAssignment", _ROUNDS),
    "wwl-kernel": partial(_svms, "WassersteinWL", _ROUNDS),
    "delta-2-lwl-kernel": partial(_svms, "WeisfeilerLehman", _ROUNDS, method="delta-2-lwl"),
    "shortest-path-kernel": partial(_svms, "ShortestPath", [{}]),
    "graphlet-kernel": partial(_svms, "Graphlet", [{"k": 3}, {"k": 4}]),
    "forest": _colour_forests,
    "persistent-wl": _persistent_forests,
    "filtration-curves": partial(_curve_forests, "auto"),
    **{f"{kind}-curves": partial(_curve_forests, kind) for kind in ("degree", "ricci", "heat")},
}
CLASSIFIERS = {name for name in MODELS if name.endswith("-curves")} | {"persistent-wl"}
"""These need one class for each graph, and cannot be saved."""
