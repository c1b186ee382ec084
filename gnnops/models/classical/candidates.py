"""The models that have no network: graph kernels under an SVM, and features under a forest.

Each gives its candidates, from which a comparison chooses.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from importlib import import_module
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnops._backends import native
from gnnops._limits import require_memory
from gnnops.data import Dataset, Loader
from gnnops.models.base import Network
from gnnops.models.classical.forest import Forest
from gnnops.models.classical.kernel_machine import KernelMachine, fit_machine


class Learned(NamedTuple):
    outputs: Callable[[Tensor], Tensor]  # for the graphs at these positions, as a network's
    model: Callable[[], Network] | None = None  # makes the model that can be saved


Learner = Callable[[Tensor, bool], Learned]
"""Learns from the graphs at these positions. The flag says that test graphs will follow."""
Candidates = Iterator[tuple[dict[str, Any], Learner]]

_ROUNDS = [{"n_iter": rounds} for rounds in range(1, 6)]
_CURVE_TREES = 1000
_PENALTIES = (1, 10, 100, 1000)
_GAMMAS = (0.25, 0.5, 1.0, 2.0, 4.0)


def _kernels() -> Any:
    return import_module("gnnops.graph_kernels")


def _grid(**values: Sequence[Any]) -> list[dict[str, Any]]:
    return [dict(zip(values, one, strict=True)) for one in product(*values.values())]


def _svms(kernel: str, grid: list[dict[str, Any]], data: Dataset, **fixed: Any) -> Candidates:
    """A Gram matrix uses no target, so one over all graphs serves every fold."""
    # Beside the matrix, each fold in progress holds its training block and the SVM's cache.
    gram, held = 8 * len(data) ** 2, list[Any]()
    needed = gram + workers(len(data)) * _fold_bytes(len(data))
    require_memory(needed, f"the Gram matrix of {len(data):,} graphs, with a fold's copy,")

    def learn(settings: Any, state: Any, penalty: float, train: Tensor, _: bool) -> Learned:
        penalty /= 1 if settings.get("normalize", True) else held[0].diagonal().mean() or 1
        machine = fit_machine(held[0], train, data.whole.y, penalty, data.schema.target_kind)

        def outputs(test: Tensor) -> Tensor:
            block = held[0][np.ix_(test.numpy(), machine.support.numpy())]
            return machine.outputs(torch.from_numpy(block), data.schema)

        def model() -> Network:
            found = KernelMachine(data.schema, kernel=kernel, settings=settings | fixed)
            found.keep(machine, data, state)
            return found

        return Learned(outputs, model)

    for settings, before in zip(grid, [{}, *grid], strict=False):
        transformer = getattr(_kernels(), kernel)(**{"normalize": True} | settings | fixed)
        decays = "scale_" in transformer.learned and "gamma" in before
        if decays and before | {"gamma": settings["gamma"]} == settings:  # the same distances
            held[0] **= settings["gamma"] / before["gamma"]
        else:
            held.clear()  # before the next is made
            held.append(transformer.fit_transform(data))
            state = {name: getattr(transformer, name) for name in transformer.learned}
        for penalty in _PENALTIES:
            yield settings | {"C": penalty}, partial(learn, settings, state, penalty)


def _with_both(data: Dataset, name: str) -> dict[str, Any]:
    """A switch that is tried both ways, if the nodes have labels and attributes."""
    both = data.schema.node_attributes and data.schema.node_vocabularies
    return {name: (False, True)} if both else {}


def _hashing(base: str, data: Dataset) -> Candidates:
    rounds = {"n_iter": (1, 2, 4)} if base == "wl" else {}
    return _svms("HashGraph", _grid(**rounds, **_with_both(data, "labels")), data, base=base)


def _laplacians(data: Dataset) -> Candidates:
    grid = _grid(levels=(1, 2, 3), gamma=(0.01, 0.1), **_with_both(data, "use_attributes"))
    return _svms("MultiscaleLaplacian", grid, data)


def _matching(data: Dataset) -> Candidates:
    """Dense graphs have too many large subgraphs. Widths go by each attribute's deviation."""
    dense = data.sizes("edge").sum() > 6 * data.sizes().sum()
    widths = {}
    for level, factors in (("node", (1, 3)), ("edge", (0.05, 0.2))):
        if (values := data.field(f"{level}_attr")) is not None and values.numel():
            spreads = values.double().std(0, correction=0).tolist()
            widths[f"{level}_width"] = [
                tuple(float(f"{factor * one:.2g}") or 1.0 for one in spreads) for factor in factors
            ]
    return _svms("SubgraphMatching", _grid(k=(2, 3) if dense else (3, 5), **widths), data)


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
    "retgk-kernel": partial(_svms, "ReturnProbability", _grid(gamma=_GAMMAS)),
    "gntk-kernel": partial(
        _svms,
        "NeuralTangent",
        _grid(blocks=(2, 4, 8), layers=(1, 3), mean=(False, True), normalize=(True, False)),
    ),
    "wl-pm-kernel": partial(_svms, "PyramidMatch", _grid(n_iter=range(5))),
    "fgw-kernel": partial(
        _svms, "FusedGromovWasserstein", _grid(alpha=(0.1, 0.5, 0.9), gamma=_GAMMAS)
    ),
    "csm-kernel": _matching,
    "hgk-wl-kernel": partial(_hashing, "wl"),
    "hgk-sp-kernel": partial(_hashing, "shortest-path"),
    "mlg-kernel": _laplacians,
    "forest": _colour_forests,
    "persistent-wl": _persistent_forests,
    "filtration-curves": partial(_curve_forests, "auto"),
    **{f"{kind}-curves": partial(_curve_forests, kind) for kind in ("degree", "ricci", "heat")},
}
CLASSIFIERS = {name for name in MODELS if name.endswith("-curves")} | {"persistent-wl"}
"""These need one class for each graph, and cannot be saved."""
LABELS_ONLY = {
    f"{name}-kernel"
    for name in ("wl", "wl-oa", "wl-pm", "delta-2-lwl", "shortest-path", "graphlet")
}
