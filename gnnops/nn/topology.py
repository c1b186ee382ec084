"""Layers that learn a filtration and embed its persistence pairs."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnnops.nn.dense import MLP, BatchNorm, Dense, Linear, OwnLinear
from gnnops.ops._dtypes import accumulator
from gnnops.ops.linear import linear
from gnnops.ops.persistence import persistence
from gnnops.ops.scatter import pool, unpool
from gnnops.plans.graph import Graph
from gnnops.pyg.layers.gin import GINConv


class RationalHat(nn.Module):
    """1 / (1 + q) − 1 / (1 + ||r| − q|), q the L1 distance to a centre (Hofer et al., 2019).

    Like every coordinate function, it maps births and deaths, [..., 1], to [..., count].
    """

    def __init__(self, count: int) -> None:
        super().__init__()
        self.centres = nn.Parameter(torch.rand(2, count))
        self.radius = nn.Parameter(torch.full((count,), 0.25))

    def forward(self, birth: Tensor, death: Tensor) -> Tensor:
        q = (birth - self.centres[0]).abs() + (death - self.centres[1]).abs()
        return (1 + q).reciprocal() - (1 + (self.radius.abs() - q).abs()).reciprocal()


class Coordinates(nn.Module):
    """`count` each of the triangle, Gaussian, line and rational hat: [..., 2] → [..., 4 count]."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.peaks = nn.Parameter(torch.randn(count) / 4)
        self.centres = nn.Parameter(torch.randn(2, count) / 4)
        self.lines = nn.Linear(2, count)
        self.hats = RationalHat(count)

    def forward(self, pairs: Tensor) -> Tensor:
        birth, death = pairs[..., :1], pairs[..., 1:]
        triangles = (death - (self.peaks - birth).abs()).relu()
        squares = (birth - self.centres[0]).square() + (death - self.centres[1]).square()
        parts = triangles, (-squares / 2).exp(), self.lines(pairs), self.hats(birth, death)
        return torch.cat(parts, -1)


class _Ridges(nn.Module):
    """ReLU of `count` affine maps for each filtration: [N, K, 2] → [N, K × count].

    One block-diagonal product is faster than K products of two columns.
    """

    mask: Tensor

    def __init__(self, filtrations: int, count: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(filtrations * count, 2 * filtrations) / 2)
        self.bias = nn.Parameter(torch.rand(filtrations * count))
        self.register_buffer("mask", _blocks(filtrations, count, 2), persistent=False)

    def forward(self, pairs: Tensor) -> Tensor:
        return linear(pairs.flatten(1), self.weight * self.mask, self.bias).relu_()


def _blocks(count: int, rows: int, columns: int) -> Tensor:
    return torch.block_diag(*[torch.ones(rows, columns)] * count)


def _batched(edges: Graph | Tensor, nodes: int, batch: Tensor | None, size: int | None) -> Graph:
    """The plan of PyG's `edge_index` and `batch`."""
    if isinstance(edges, Graph):
        if batch is not None and edges.num_graphs == 1 and batch.any():
            raise ValueError("batch names several graphs, but the Graph was built without ptr")
        return edges
    if batch is None:
        return Graph(edges, nodes)
    if batch.shape != (nodes,) or F.pad(batch.long(), (1, 0)).diff().lt(0).any():
        raise ValueError(f"batch must give the graph of each of the {nodes} nodes, in rising order")
    return Graph(edges, nodes, F.pad(batch.bincount(minlength=size or 0).cumsum(0), (1, 0)))


def _unrounded(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Under autocast, a filtration would have few distinct values, and ties by accident."""
    if not torch.is_autocast_enabled(x.device.type):
        return function(x)
    with torch.autocast(x.device.type, enabled=False):
        return function(x.to(accumulator(x.dtype)))


class _Resettable(nn.Module):
    arguments: tuple[Any, ...]

    def reset_parameters(self) -> None:
        self.load_state_dict(type(self)(*self.arguments).state_dict())


class TOGL(_Resettable):
    """The topological graph layer (Horn et al., 2022).

    An MLP gives each node K filtration values. Each node's K pairs of dimension 0 are embedded and
    added to x. The pairs of dimension 1 are embedded and summed over the graph, for each filtration
    apart. Tied nodes share their pairs, so the result does not depend on their numbering.

    Args:
        channels: the width of x and of both results.
        hidden: the width of the filtration's MLP and of the DeepSet.
        embedding: "deepset", or "coordinates" for `functions` of each kind in `Coordinates`.
        functions: with "deepset", the number of features of a cycle.
        static: the ablation without persistence: a node's pair is (f, f), in both dimensions.
    """

    repeat: Tensor

    def __init__(
        self,
        channels: int,
        filtrations: int = 8,
        hidden: int = 32,
        embedding: str = "deepset",
        functions: int = 4,
        static: bool = False,
    ) -> None:
        super().__init__()
        for name, value in (
            ("filtrations", filtrations),
            ("hidden", hidden),
            ("functions", functions),
        ):
            if value < 1:
                raise ValueError(f"{name} must be at least 1, not {value}")
        self.static = static
        self.arguments = channels, filtrations, hidden, embedding, functions, static
        self.filtration = nn.Sequential(  # renumbering the nodes must move no value
            OwnLinear(channels, hidden), nn.ReLU(inplace=True), OwnLinear(hidden, filtrations)
        )
        self.components: nn.Module
        self.cycles: nn.Module
        self.context: nn.Module | None = None
        if embedding == "deepset":
            self.components = nn.Sequential(
                nn.Flatten(), Linear(2 * filtrations, hidden), nn.ReLU(inplace=True)
            )
            self.context = Linear(hidden, hidden, bias=False)
            self.cycles = _Ridges(filtrations, functions)
            widths = hidden, filtrations * functions
        elif embedding == "coordinates":
            self.components = nn.Sequential(Coordinates(functions), nn.Flatten())
            self.cycles = nn.Sequential(Coordinates(functions), nn.Flatten())
            widths = (4 * filtrations * functions,) * 2
        else:
            raise ValueError(f"embedding must be 'deepset' or 'coordinates', not {embedding!r}")
        self.to_nodes = MLP(widths[0], channels)
        self.to_graphs = Linear(widths[1], channels)
        # Gives each feature its filtration's count, faster than a broadcast over so short an axis.
        repeat = _blocks(filtrations, widths[1] // filtrations, 1)
        self.register_buffer("repeat", repeat, persistent=False)

    def forward(
        self,
        x: Tensor,
        edge_index: Graph | Tensor,
        batch: Tensor | None = None,
        batch_size: int | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The new x, [N, C], and what to add to each graph's pooled vector, [B, C].

        Give a `Graph` with its ptr, or PyG's `edge_index` and `batch`.
        """
        graph = _batched(edge_index, x.size(0), batch, batch_size)
        f = _unrounded(self.filtration, x)
        if self.static:
            dim0 = torch.stack([f, f], 2)
            cycles = self.cycles(dim0)
        else:
            dim0, _, dim1, counts = persistence(f, graph, share_ties=True)
            cycles = self.cycles(dim1) * linear(counts.to(f.dtype), self.repeat)
        nodes = self.components(dim0)
        if self.context is not None:
            nodes = nodes + unpool(self.context(pool(nodes, graph, "mean")), graph)
        return x + self.to_nodes(nodes), self.to_graphs(pool(cycles, graph))


class FiltrationReadout(_Resettable):
    """Graph filtration learning (Hofer et al., 2020): [N, C] → [B, out_channels].

    One GIN layer gives each node a value f in (0, 1). The pairs of f and of −f are summed through
    `hats` rational hats each for components that end, those that do not, and cycles.
    """

    def __init__(self, channels: int, out_channels: int, hats: int = 32) -> None:
        super().__init__()
        if hats < 1:
            raise ValueError(f"hats must be at least 1, not {hats}")
        self.arguments = channels, out_channels, hats
        self.conv = GINConv(MLP(channels, channels, channels))
        self.filtration = nn.Sequential(Linear(channels, 1), nn.Sigmoid())
        self.ending, self.lasting, self.cycles = (RationalHat(hats) for _ in range(3))
        self.mix = Dense(BatchNorm(6 * hats), Linear(6 * hats, out_channels))

    def forward(
        self,
        x: Tensor,
        edge_index: Graph | Tensor,
        batch: Tensor | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        graph = _batched(edge_index, x.size(0), batch, batch_size)
        return self.summarise(self.conv(x, graph), graph)

    def summarise(self, x: Tensor, graph: Graph) -> Tensor:
        """All that follows the GIN layer."""
        f = _unrounded(self.filtration, x)
        dim0, essential, dim1, counts = persistence(torch.cat([f, 1 - f], 1), graph)
        terms = (
            (self.ending, dim0, ~essential),
            (self.lasting, dim0, essential),
            (self.cycles, dim1, counts),
        )
        sums = [
            pool(hats(*pairs.split(1, 2)) * weight[..., None], graph).flatten(1)
            for hats, pairs, weight in terms
        ]
        return self.mix(torch.cat(sums, 1))
