"""Layers that reduce their neighbours' states, with PyG's arguments and checkpoint keys."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module

from gnnops.ops._dtypes import accumulator
from gnnops.ops.aggregate import aggregate
from gnnops.ops.gcn import gcn_aggregate
from gnnops.ops.statistics import multi_aggregate
from gnnops.plans.graph import Graph
from gnnops.pyg.aggregations import BASIC, layer_reductions
from gnnops.pyg.layers.base import (
    Channels,
    Conv,
    Features,
    Size,
    mapped,
    new_bias,
    or_pyg,
    pair,
    plus,
    sides,
)
from gnnops.pyg.layers.linear import new_linear


class GCNConv(Conv):
    """H' = D^-½ (A + I) D^-½ H W + b (Kipf and Welling, 2017).

    `cached` changes nothing: the normalisation is part of the kernel, so nothing is kept. As in
    PyG, `improved` acts only beside `edge_weight`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if add_self_loops and not normalize:
            raise ValueError("add_self_loops needs normalize=True")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.improved, self.cached, self.normalize = improved, cached, normalize
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.lin = new_linear(in_channels, out_channels, bias=False, glorot=True)
        self.bias = new_bias(out_channels, bias)

    def fits(self) -> bool:
        return layer_reductions(self) in (BASIC[:1] if self.normalize else BASIC)

    @or_pyg
    def forward(
        self, x: Tensor, edge_index: Graph | Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        if not isinstance(x, Tensor):
            raise ValueError("GCNConv takes no pair for x; SAGEConv and GraphConv are bipartite")
        graph, x = sides(self, x, edge_index)[2], self.lin(x)
        if self.normalize:
            out = gcn_aggregate(
                x,
                graph,
                edge_weight=flat(edge_weight, x),
                self_loops=self.add_self_loops,
                loop_weight=2.0 if self.improved else 1.0,
            )
        else:
            out = aggregate(x, graph, layer_reductions(self)[0], edge_weight=flat(edge_weight, x))
        return plus(out, self.bias)


class SAGEConv(Conv):
    """h'_v = W_l aggr_u h_u + W_r h_v (Hamilton et al., 2017).

    `aggr` is "mean", "sum", "max", "min", "var" or "std", a list of them to concatenate, or any
    other aggregation of PyG's.
    """

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        aggr: str | Sequence[Any] | Module = "mean",
        normalize: bool = False,
        root_weight: bool = True,
        project: bool = False,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        sources, targets = pair(in_channels)
        if aggr == "lstm":
            widths = {"in_channels": sources, "out_channels": sources}
            kwargs["aggr_kwargs"] = widths | (kwargs.get("aggr_kwargs") or {})
        super().__init__(aggr, **kwargs)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.normalize, self.root_weight, self.project = normalize, root_weight, project
        if project:
            if sources == -1:
                raise ValueError("project=True needs in_channels, not -1")
            self.lin = new_linear(sources, sources)
        width = sources * (1 if isinstance(self.aggr, str) else len(self.aggr))
        if hasattr(self.aggr_module, "get_out_channels"):
            width = self.aggr_module.get_out_channels(sources)
        self.lin_l = new_linear(max(width, -1), out_channels, bias)
        if root_weight:
            self.lin_r = new_linear(targets, out_channels, bias=False)

    def fits(self) -> bool:
        return len(layer_reductions(self)) > 0

    def printed_arguments(self) -> str:
        return f"{super().printed_arguments()}, aggr={self.aggr}"

    @or_pyg
    def forward(self, x: Features, edge_index: Graph | Tensor, size: Size = None) -> Tensor:
        source, target, graph = sides(self, x, edge_index, size)
        if self.project and hasattr(self, "lin"):
            source = self.lin(source).relu()
        if (reduces := layer_reductions(self)) in BASIC:
            out, add = mapped(self.lin_l, aggregate(source, graph, reduces[0]))
        else:
            out, add = mapped(self.lin_l, multi_aggregate(source, graph, reduces).flatten(1))
        if self.root_weight and target is not None:
            out = add(out, self.lin_r(target))
        return F.normalize(out) if self.normalize else out


class GraphConv(Conv):
    """h'_v = W_rel aggr_u w_uv h_u + W_root h_v (Morris et al., 2019)."""

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        aggr: Any = "add",
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr, **kwargs)
        self.in_channels, self.out_channels = in_channels, out_channels
        sources, targets = pair(in_channels)
        self.lin_rel = new_linear(sources, out_channels, bias)
        self.lin_root = new_linear(targets, out_channels, bias=False)

    def fits(self) -> bool:
        return layer_reductions(self) in BASIC

    @or_pyg
    def forward(
        self,
        x: Features,
        edge_index: Graph | Tensor,
        edge_weight: Tensor | None = None,
        size: Size = None,
    ) -> Tensor:
        source, target, graph = sides(self, x, edge_index, size)
        how, weight = layer_reductions(self)[0], flat(edge_weight, source)
        out, add = mapped(self.lin_rel, aggregate(source, graph, how, edge_weight=weight))
        return out if target is None else add(out, self.lin_root(target))


def flat(edge_weight: Tensor | None, x: Tensor) -> Tensor | None:
    """PyG takes weights of any dtype, and as a column too."""
    return edge_weight if edge_weight is None else edge_weight.flatten().to(accumulator(x.dtype))
