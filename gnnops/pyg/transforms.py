"""Structural features as PyG transforms. Each returns a copy of a `Data` with a new attribute."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gnnops import structure
from gnnops.data.formats.pyg import batch_from_pyg
from gnnops.structure.labels import label_digests


def _extended(data: Any, name: str, values: Tensor) -> Any:
    data = copy.copy(data)
    data[name] = values
    return data


@dataclass
class OrbitCounts:
    """`structure.orbit_counts`, as floats, in `orbit_counts` or `edge_orbit_counts`."""

    patterns: Any
    induced: bool = False
    edges: bool = False
    attr_name: str | None = None

    def __call__(self, data: Any) -> Any:
        graph = batch_from_pyg(data).graph
        counts = structure.orbit_counts(graph, self.patterns, self.induced, edges=self.edges)
        name = self.attr_name or "edge_" * self.edges + "orbit_counts"
        return _extended(data, name, counts.to(torch.get_default_dtype()))


@dataclass
class BallClasses:
    """`structure.ball_classes`, as digests that agree between graphs."""

    hops: int
    attr_name: str = "ball_class"

    def __call__(self, data: Any) -> Any:
        batch = batch_from_pyg(data)
        classes = structure.ball_classes(batch.graph, self.hops, *label_digests(batch), hashed=True)
        return _extended(data, self.attr_name, classes)


@dataclass
class OverlapWeights:
    """`structure.overlap_weights`."""

    exponent: float = 2
    normalize: bool = True
    attr_name: str = "edge_weight"

    def __call__(self, data: Any) -> Any:
        weights = structure.overlap_weights(
            batch_from_pyg(data).graph, self.exponent, self.normalize
        )
        return _extended(data, self.attr_name, weights.to(torch.get_default_dtype()))


@dataclass
class RandomWalks:
    """`structure.random_walks`, under the name that PyG's `AddRandomWalkPE` uses."""

    length: int
    attr_name: str = "random_walk_pe"

    def __call__(self, data: Any) -> Any:
        chances = structure.random_walks(batch_from_pyg(data).graph, self.length)
        return _extended(data, self.attr_name, chances.to(torch.get_default_dtype()))
