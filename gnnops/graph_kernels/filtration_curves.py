"""Filtration curves (O'Bray et al., 2021)."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from gnnops._limits import require_memory
from gnnops.data import Dataset, load
from gnnops.data.pack import numbers_of
from gnnops.ops.persistence import persistence
from gnnops.plans.graph import Graph
from gnnops.plans.simple import distinct_edges, undirected_simple
from gnnops.structure.edge_weights import heat_signature, larger_degree, ricci_curvature
from gnnops.wl.labelled import labels_of

WEIGHTS = ("auto", "native", "degree", "ricci", "heat")
DESCRIPTORS = ("auto", "labels", "components")


class FiltrationCurves(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Describes G_t, the graph of the edges of weight at most t, at each threshold t.

    `transform` gives [graphs, curves × thresholds], curve after curve.

    Args:
        weights: "native" (the first edge attribute), "degree" (the larger of the ends'), "ricci"
            (Ollivier's curvature) or "heat" (the larger heat kernel signature). "auto" takes
            native weights if there are any, or else the degree.
        descriptor: "labels" has a curve for each node label, the number of such nodes with an edge.
            "components" counts those among all nodes. "auto" takes labels if there are any.
        max_thresholds: of the distinct training weights, keep only this many, at evenly spaced
            ranks. That saves memory and the classifier's time, but may cost accuracy.
        alpha: the mass that stays at a node, for "ricci".
        time: of diffusion, for "heat".

    Attributes:
        thresholds_: rising.
        labels_: the node label of each curve; None for components.
    """

    def __init__(
        self,
        weights: str = "auto",
        descriptor: str = "auto",
        max_thresholds: int | None = None,
        alpha: float = 0.5,
        time: float = 10.0,
    ) -> None:
        self.weights, self.descriptor, self.max_thresholds = weights, descriptor, max_thresholds
        self.alpha, self.time = alpha, time

    def fit(self, X: Any, y: Any = None) -> "FiltrationCurves":
        self._fit(load(X))
        return self

    def fit_transform(self, X: Any, y: Any = None) -> NDArray[np.float32]:
        data = load(X)
        return self._curves(data, *self._fit(data))

    def transform(self, X: Any) -> NDArray[np.float32]:
        check_is_fitted(self)
        data = load(X)
        return self._curves(data, *self._weighted(data))

    def with_weights(self, X: Any) -> Dataset:
        """The graphs with this weighting as their native one, so that several fits can share it."""
        data = load(X)
        graph, weights = clone(self)._fit(data)
        schema = replace(data.schema, edge_attributes=1, edge_vocabularies=(), offsets={})
        weighted = Dataset(graph, schema, data.name).with_field(
            "edge_attr", weights[:, None], "edge"
        )
        for name, level in (("node_label", "node"), ("node_attr", "node"), ("y", "graph")):
            if (values := data.field(name)) is not None:
                weighted = weighted.with_field(name, values, level)
        return weighted

    def _fit(self, data: Dataset) -> tuple[Graph, Tensor]:
        for name, known in (("weights", WEIGHTS), ("descriptor", DESCRIPTORS)):
            if (value := getattr(self, name)) not in known:
                raise ValueError(f"{name} must be one of {', '.join(known)}, not {value!r}")
        if self.max_thresholds is not None and self.max_thresholds < 1:
            raise ValueError(f"max_thresholds must be at least 1, not {self.max_thresholds}")
        if not self.time >= 0:
            raise ValueError(f"time must not be negative, but is {self.time}")
        self.weights_ = self.weights
        if self.weights == "auto":
            self.weights_ = "native" if data.schema.edge_attributes else "degree"
        graph, weights = self._weighted(data)
        distinct = np.unique(weights.numpy()) if len(weights) else np.zeros(1)
        count = min(len(distinct), self.max_thresholds or len(distinct))
        ranks = np.linspace(0, len(distinct) - 1, count).round().astype(int)
        self.thresholds_ = distinct[ranks].astype(np.float64)
        self.labels_: tuple[Hashable, ...] | None = None
        codes, names = labels_of(data, "node")
        if self.descriptor == "labels" or (self.descriptor == "auto" and list(names) != [None]):
            self.labels_ = tuple(names[code] for code in np.unique(codes).tolist())
        return graph, weights

    def _weighted(self, data: Dataset) -> tuple[Graph, Tensor]:
        whole = data.whole
        if self.weights_ != "native":
            graph = undirected_simple(whole.graph)
            if self.weights_ == "ricci":
                return graph, ricci_curvature(graph, self.alpha)
            heat = self.weights_ == "heat"
            return graph, heat_signature(graph, self.time) if heat else larger_degree(graph)
        if whole.edge_attr is None:
            if whole.graph.num_edges:
                raise ValueError("weights='native' needs edges with the attribute edge_attr")
            return whole.graph, torch.empty(0)
        source, target = whole.edge_index
        if (source == target).any() or distinct_edges(whole.graph)[0].num_edges < len(source):
            raise ValueError("native weights need graphs with no self loops or repeated edges")
        weights = numbers_of(data, "edge_attr")[:, 0]  # type: ignore[index]
        if len(weights) and weights.max().isnan():
            position = whole.batch[whole.edge_index[0, weights.isnan()][0]]
            raise ValueError(f"graph {position} has an edge whose weight is NaN")
        return whole.graph, weights

    def _curves(self, data: Dataset, graph: Graph, weights: Tensor) -> NDArray[np.float32]:
        """Each node steps its curve once: when it gets an edge, or when its component ends."""
        shape = len(data), 1 if self.labels_ is None else len(self.labels_), len(self.thresholds_)
        advice = "lower max_thresholds"
        require_memory(4.0 * np.prod(shape, dtype=float), "the curves", advice=advice)
        curve = graph.batch.numpy() * shape[1]
        if self.labels_ is None:
            births = weights.new_full((graph.num_nodes, 1), -torch.inf)
            pairs = persistence(births, graph, edge_values=weights[:, None])
            times, counted = pairs.dim0[:, 0, 1].numpy(), ~pairs.essential[:, 0].numpy()
        else:
            codes, names = labels_of(data, "node")
            columns = {name: column for column, name in enumerate(self.labels_)}
            column = np.array([columns.get(name, -1) for name in names], int)[codes]
            times = _first_edges(graph, weights)
            curve, counted = curve + column, column >= 0
        steps = np.searchsorted(self.thresholds_, times)
        counted &= steps < shape[2]
        places = (curve * shape[2] + steps)[counted]
        curves = _staircases(places, shape[0] * shape[1], shape[2]).reshape(len(data), -1)
        if self.labels_ is None:
            np.subtract(data.sizes().numpy()[:, None], curves, out=curves, dtype=np.float32)
        return curves


def _staircases(places: NDArray[Any], rows: int, length: int) -> NDArray[np.float32]:
    """Flat rows that start at 0 and rise by one at each place. Steps are few, so it fills runs."""
    bounds = np.sort(np.concatenate([np.arange(rows) * length, places]))
    heights = np.arange(len(bounds)) - np.searchsorted(bounds, bounds - bounds % length)
    return heights.astype(np.float32).repeat(np.diff(bounds, append=rows * length))


def _first_edges(graph: Graph, weights: Tensor) -> NDArray[Any]:
    """The least weight at each node, in either direction; NaN, which sorts last, without one."""
    first = np.full(graph.num_nodes, np.nan)
    for plan in (graph.plan, graph.plan.transposed()):
        starts, linked = plan.in_offsets[:-1].numpy(), plan.in_degree().numpy() > 0
        least = np.minimum.reduceat(weights.numpy().take(plan.in_edges.numpy()), starts[linked])
        first[linked] = np.fmin(first[linked], least)
    return first
