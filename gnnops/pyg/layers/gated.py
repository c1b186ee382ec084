"""The layer of GatedGCN, with PyG's arguments and checkpoint keys."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gnnops._compat import is_hooked
from gnnops.ops.gated import gated_sum
from gnnops.ops.linear import linear
from gnnops.plans.graph import Graph
from gnnops.pyg.aggregations import BASIC, layer_reductions
from gnnops.pyg.layers.base import (
    Channels,
    Conv,
    Features,
    check_edge_attr,
    new_bias,
    or_pyg,
    pair,
    plus,
    required,
    sides,
)
from gnnops.pyg.layers.linear import is_plain_linear, new_linear


class ResGatedGraphConv(Conv):
    """h'_v = W h_v + Σ_u sigmoid(K h_v + Q h_u) * V h_u + b (Bresson and Laurent, 2017).

    With `edge_dim`, K, Q and V read the edge's features beside the node's.
    """

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        act: Callable[[Tensor], Tensor] = torch.sigmoid,
        edge_dim: int | None = None,
        root_weight: bool = True,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        sources, targets = pair(in_channels)
        if edge_dim is not None and -1 in (sources, targets, edge_dim):
            raise ValueError("with edge_dim, neither it nor in_channels may be -1")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.act, self.edge_dim, self.root_weight = act, edge_dim, root_weight
        self.lin_key = new_linear(targets + (edge_dim or 0), out_channels)
        self.lin_query = new_linear(sources + (edge_dim or 0), out_channels)
        self.lin_value = new_linear(sources + (edge_dim or 0), out_channels)
        self.lin_skip: Any = new_linear(targets, out_channels, bias=False) if root_weight else None
        self.bias = new_bias(out_channels, bias)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.act = getattr(self, "act", torch.sigmoid)  # older pickles have none

    def fits(self) -> bool:
        act: Any = self.act
        is_sigmoid = act is torch.sigmoid or (type(act) is nn.Sigmoid and not is_hooked(act))
        split = [] if self.edge_dim is None else [self.lin_key, self.lin_query, self.lin_value]
        is_sum = layer_reductions(self) in BASIC[:1]
        return is_sigmoid and is_sum and all(is_plain_linear(lin) for lin in split)

    @or_pyg
    def forward(
        self, x: Features, edge_index: Graph | Tensor, edge_attr: Tensor | None = None
    ) -> Tensor:
        source, target, graph = sides(self, x, edge_index)
        check_edge_attr(edge_attr, self.edge_dim)
        target = required(target)
        # PyG's key is the target's term, which the op calls the query.
        if edge_attr is None:
            terms = self.lin_key(target), self.lin_query(source), self.lin_value(source)
            out = gated_sum(*terms, graph)
        else:
            query, to_query = _split(self.lin_key, target)
            key, to_key = _split(self.lin_query, source)
            value, to_value = _split(self.lin_value, source)
            edge_key, edge_value = linear(edge_attr, to_query + to_key), linear(edge_attr, to_value)
            out = gated_sum(query, key, value, graph, edge_key=edge_key, edge_value=edge_value)
        if self.root_weight:
            out = plus(out, self.lin_skip(target))
        return plus(out, self.bias)


def _split(lin: nn.Linear, x: Tensor) -> tuple[Tensor, Tensor]:
    """For a map of [node ‖ edge]: the nodes' share of the result, and the edges' weight."""
    return linear(x, lin.weight[:, : x.size(1)], lin.bias), lin.weight[:, x.size(1) :]
