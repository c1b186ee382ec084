"""Layers that reduce their neighbours' states, with PyG's arguments and checkpoint keys."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from gnnops.ops._dtypes import accumulator
from gnnops.ops._reductions import SUM, reduction
from gnnops.ops.aggregate import aggregate
from gnnops.ops.gcn import gcn_aggregate
from gnnops.ops.statistics import encode, multi_aggregate
from gnnops.plans.graph import Graph
from gnnops.pyg.layers.base import Channels, Conv, Features, Size, new_bias, pair, plus, sides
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
        *,
        aggr: str = "add",
    ) -> None:
        super().__init__()
        if add_self_loops and not normalize:
            raise ValueError("add_self_loops needs normalize=True")
        if reduction(aggr, "aggr") != SUM and normalize:
            raise ValueError(f"aggr={aggr!r} needs normalize=False")
        self.in_channels, self.out_channels, self.aggr = in_channels, out_channels, aggr
        self.improved, self.cached, self.normalize = improved, cached, normalize
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.lin = new_linear(in_channels, out_channels, bias=False, glorot=True)
        self.bias = new_bias(out_channels, bias)

    def forward(
        self, x: Tensor, edge_index: Graph | Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        if not isinstance(x, Tensor):
            raise ValueError("GCNConv takes no pair for x; SAGEConv and GraphConv are bipartite")
        graph, x = sides(x, edge_index)[2], self.lin(x)
        if self.normalize:
            out = gcn_aggregate(
                x,
                graph,
                edge_weight=_flat(edge_weight, x),
                self_loops=self.add_self_loops,
                loop_weight=2.0 if self.improved else 1.0,
            )
        else:
            out = aggregate(x, graph, self.aggr, edge_weight=_flat(edge_weight, x))
        return plus(out, self.bias)


class SAGEConv(Conv):
    """h'_v = W_l aggr_u h_u + W_r h_v (Hamilton et al., 2017).

    `aggr` is "mean", "sum", "max", "min", "var" or "std", or a list of them to concatenate.
    """

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        aggr: str | Sequence[str] = "mean",
        normalize: bool = False,
        root_weight: bool = True,
        project: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__()
        reduces = [aggr] if isinstance(aggr, str) else aggr
        encode(reduces, "aggr")
        self.in_channels, self.out_channels, self.aggr = in_channels, out_channels, aggr
        self.normalize, self.root_weight, self.project = normalize, root_weight, project
        sources, targets = pair(in_channels)
        if project:
            if sources == -1:
                raise ValueError("project=True needs in_channels, not -1")
            self.lin = new_linear(sources, sources)
        self.lin_l = new_linear(max(sources * len(reduces), -1), out_channels, bias)
        if root_weight:
            self.lin_r = new_linear(targets, out_channels, bias=False)

    def forward(self, x: Features, edge_index: Graph | Tensor, size: Size = None) -> Tensor:
        source, target, graph = sides(x, edge_index, size)
        if self.project:
            source = self.lin(source).relu()
        if isinstance(self.aggr, str) and self.aggr not in ("var", "std"):
            out = self.lin_l(aggregate(source, graph, self.aggr))
        else:
            reduces = [self.aggr] if isinstance(self.aggr, str) else self.aggr
            out = self.lin_l(multi_aggregate(source, graph, reduces).flatten(1))
        if self.root_weight and target is not None:
            out = plus(out, self.lin_r(target))
        return F.normalize(out) if self.normalize else out


class GraphConv(Conv):
    """h'_v = W_rel aggr_u w_uv h_u + W_root h_v (Morris et al., 2019)."""

    def __init__(
        self, in_channels: Channels, out_channels: int, aggr: str = "add", bias: bool = True
    ) -> None:
        super().__init__()
        reduction(aggr, "aggr")
        self.in_channels, self.out_channels, self.aggr = in_channels, out_channels, aggr
        sources, targets = pair(in_channels)
        self.lin_rel = new_linear(sources, out_channels, bias)
        self.lin_root = new_linear(targets, out_channels, bias=False)

    def forward(
        self,
        x: Features,
        edge_index: Graph | Tensor,
        edge_weight: Tensor | None = None,
        size: Size = None,
    ) -> Tensor:
        source, target, graph = sides(x, edge_index, size)
        out = self.lin_rel(
            aggregate(source, graph, self.aggr, edge_weight=_flat(edge_weight, source))
        )
        return out if target is None else plus(out, self.lin_root(target))


def _flat(edge_weight: Tensor | None, x: Tensor) -> Tensor | None:
    """PyG takes weights of any dtype, and as a column too."""
    return edge_weight if edge_weight is None else edge_weight.flatten().to(accumulator(x.dtype))
