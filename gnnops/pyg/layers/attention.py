"""Attention layers, with PyG's arguments and checkpoint keys.

With `return_attention_weights`, each gives `(out, (edge_index, weights))` as PyG's does.
"""

from typing import Any

import torch
from torch import Tensor, nn

from gnnops.ops._reductions import reduction
from gnnops.ops.aggregate import reduce_over
from gnnops.ops.attention import dot_attention, gat_attention, gatv2_attention
from gnnops.ops.linear import linear
from gnnops.plans.graph import Graph, plan_own_index
from gnnops.pyg.aggregations import BASIC, layer_reductions, reductions
from gnnops.pyg.layers.base import (
    Channels,
    Conv,
    Features,
    Size,
    check_edge_attr,
    given_edges,
    mapped,
    new_bias,
    or_pyg,
    pair,
    plus,
    required,
    sides,
)
from gnnops.pyg.layers.linear import is_plain_linear, new_linear


class _Attention(Conv):
    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        heads: int,
        concat: bool,
        dropout: float,
        edge_dim: int | None,
        options: dict[str, Any],
    ) -> None:
        super().__init__(node_dim=0, **options)
        if not 0 <= dropout <= 1:
            raise ValueError(f"dropout must be between 0 and 1, not {dropout}")
        self.in_channels, self.out_channels, self.heads = in_channels, out_channels, heads
        self.concat, self.dropout, self.edge_dim = concat, dropout, edge_dim
        self.width = out_channels * heads if concat else out_channels

    def fits(self) -> bool:
        return layer_reductions(self) in BASIC[:1]

    def printed_arguments(self) -> str:
        return f"{super().printed_arguments()}, heads={self.heads}"


class _GATBase(_Attention):
    def _finish_init(
        self,
        negative_slope: float,
        add_self_loops: bool,
        fill_value: float | Tensor | str,
        bias: bool,
        residual: bool,
    ) -> None:
        if isinstance(fill_value, str) and fill_value not in ("mul", "any"):  # which PyG runs
            reduction(fill_value, "fill_value")
        self.negative_slope, self.add_self_loops = negative_slope, add_self_loops
        self.fill_value, self.residual = fill_value, residual
        self.lin_edge = None if self.edge_dim is None else self._to_heads(self.edge_dim)
        inputs = pair(self.in_channels)[1]
        self.res = new_linear(inputs, self.width, bias=False, glorot=True) if residual else None
        self.bias = new_bias(self.width, bias)

    def fits(self) -> bool:
        lin, fill = self.lin_edge, self.fill_value
        # The fused forms give this map other rows than PyG does, which a hook would see.
        is_plain = lin is None or is_plain_linear(lin) or isinstance(lin, nn.LazyLinear)
        fills = reductions(fill) in BASIC if isinstance(fill, str) else fill is not None
        return is_plain and fills and layer_reductions(self) in BASIC[:1]

    def _to_heads(self, inputs: int, bias: bool = False) -> nn.Linear:
        return new_linear(inputs, self.heads * self.out_channels, bias, glorot=True)

    def _vector(self) -> nn.Parameter:
        weight = nn.init.xavier_uniform_(torch.empty(self.heads, self.out_channels))
        return nn.Parameter(weight[None].clone())


class GATConv(_GATBase):
    """h'_v = Σ_u α_uv W h_u, with α the softmax of leaky_relu(a · [W h_v ‖ W h_u ‖ W_e e_uv])
    (Veličković et al., 2018)."""

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: float | Tensor | str = "mean",
        bias: bool = True,
        residual: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(in_channels, out_channels, heads, concat, dropout, edge_dim, kwargs)
        self.lin: Any = None
        self.lin_src: Any = None
        self.lin_dst: Any = None
        if isinstance(in_channels, int):
            self.lin = self._to_heads(in_channels)
        else:
            self.lin_src, self.lin_dst = map(self._to_heads, in_channels)
        self.att_src, self.att_dst = self._vector(), self._vector()
        self.att_edge: Any = None if edge_dim is None else self._vector()
        self._finish_init(negative_slope, add_self_loops, fill_value, bias, residual)

    @or_pyg
    def forward(
        self,
        x: Features,
        edge_index: Graph | Tensor,
        edge_attr: Tensor | None = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        source, target, graph = sides(self, x, edge_index, size)
        own, shared = _residual(self, target), self.lin is not None
        key = _heads(self, (self.lin if shared else self.lin_src)(source))
        if target is None:
            query = key.new_zeros(graph.num_nodes, *key.shape[1:])
        elif shared and isinstance(x, Tensor):
            query = key
        else:
            query = _heads(self, (self.lin if shared else self.lin_dst)(target))
        edge_score = None
        # Like PyG's, a layer without edge_dim passes over edge_attr: its GAT model relies on that.
        if edge_attr is not None and self.lin_edge is not None:
            edge_attr = _with_loops(self, edge_attr, graph)
            # Folding att_edge into the map leaves one number for each edge and head.
            basis = torch.eye(edge_attr.size(1), dtype=edge_attr.dtype, device=edge_attr.device)
            folded = (_heads(self, self.lin_edge(basis)) * self.att_edge).sum(2)
            edge_score = linear(edge_attr, folded.T)
        result = gat_attention(
            query,
            key,
            self.att_dst.squeeze(0),
            self.att_src.squeeze(0),
            graph,
            edge_score=edge_score,
            **_gat_options(self, return_attention_weights),
        )
        return _gat_output(self, result, own, graph)


class GATv2Conv(_GATBase):
    """h'_v = Σ_u α_uv W_l h_u, with α the softmax of a · leaky_relu(W_r h_v + W_l h_u + W_e e_uv)
    (Brody et al., 2022)."""

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: float | Tensor | str = "mean",
        bias: bool = True,
        share_weights: bool = False,
        residual: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(in_channels, out_channels, heads, concat, dropout, edge_dim, kwargs)
        sources, targets = pair(in_channels)
        self.share_weights = share_weights
        self.lin_l = self._to_heads(sources, bias)
        self.lin_r = self.lin_l if share_weights else self._to_heads(targets, bias)
        self.att = self._vector()
        self._finish_init(negative_slope, add_self_loops, fill_value, bias, residual)

    @or_pyg
    def forward(
        self,
        x: Features,
        edge_index: Graph | Tensor,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        source, target, graph = sides(self, x, edge_index)
        own, key = _residual(self, target), _heads(self, self.lin_l(source))
        same = self.share_weights and isinstance(x, Tensor)
        query = key if same else _heads(self, self.lin_r(required(target)))
        if edge_attr is not None:
            if self.lin_edge is None:
                raise ValueError("edge_attr needs a layer that was made with edge_dim")
            edge_attr = _heads(self, self.lin_edge(_with_loops(self, edge_attr, graph)))
        options = _gat_options(self, return_attention_weights)
        weight = self.att.squeeze(0)
        result = gatv2_attention(query, key, weight, graph, edge_attr=edge_attr, **options)
        return _gat_output(self, result, own, graph)


class TransformerConv(_Attention):
    """h'_v = W h_v + Σ_u α_uv (V h_u + E e_uv), with α the softmax of the scaled product of Q h_v
    and K h_u + E e_uv (Shi et al., 2021). With `beta`, a learned gate mixes the two terms."""

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        beta: bool = False,
        dropout: float = 0.0,
        edge_dim: int | None = None,
        bias: bool = True,
        root_weight: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(in_channels, out_channels, heads, concat, dropout, edge_dim, kwargs)
        self.beta, self.root_weight = beta and root_weight, root_weight
        (sources, targets), inner = pair(in_channels), heads * out_channels
        self.lin_key = new_linear(sources, inner, bias)
        self.lin_query = new_linear(targets, inner, bias)
        self.lin_value = new_linear(sources, inner, bias)
        self.lin_edge = None if edge_dim is None else new_linear(edge_dim, inner, bias=False)
        self.lin_skip = new_linear(targets, self.width, bias)  # in PyG's checkpoints, used or not
        self.lin_beta = new_linear(3 * self.width, 1, bias=False) if self.beta else None

    @or_pyg
    def forward(
        self,
        x: Features,
        edge_index: Graph | Tensor,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        source, target, graph = sides(self, x, edge_index)
        check_edge_attr(edge_attr, None if self.lin_edge is None else self.edge_dim or -1)
        wanted = isinstance(return_attention_weights, bool)  # in PyG, False asks for them too
        result = dot_attention(
            _heads(self, self.lin_query(required(target))),
            _heads(self, self.lin_key(source)),
            _heads(self, self.lin_value(source)),
            graph,
            edge_attr=None if self.lin_edge is None else _heads(self, self.lin_edge(edge_attr)),
            dropout=self.dropout if self.training else 0.0,
            return_weights=wanted,
        )
        out = _merged(self, result.out if wanted else result)
        if not self.root_weight:
            out = out.clone()  # backward reads the original, which the caller may write over
        elif self.lin_beta is None:
            own, add = mapped(self.lin_skip, required(target))
            out = add(own, out)
        else:
            own = self.lin_skip(target)
            beta = self.lin_beta(torch.cat([out, own, out - own], 1)).sigmoid()
            out = out + beta * (own - out)
        return (out, (given_edges(self, graph), result.weights)) if wanted else out


def _heads(layer: _Attention, x: Tensor) -> Tensor:
    return x.view(x.size(0), layer.heads, layer.out_channels)


def _merged(layer: _Attention, x: Tensor) -> Tensor:
    return x.flatten(1) if layer.concat else x.mean(1)


def _gat_options(layer: _GATBase, return_weights: bool | None) -> dict[str, Any]:
    return {
        "negative_slope": layer.negative_slope,
        "self_loops": layer.add_self_loops,
        "dropout": layer.dropout if layer.training else 0.0,
        "return_weights": bool(return_weights),
    }


def _with_loops(layer: _GATBase, edge_attr: Tensor, graph: Graph) -> Tensor:
    """`edge_attr` as a matrix, with a row for each self loop that the kernel adds."""
    if edge_attr.dim() > 2 or edge_attr.size(0) != graph.num_edges:
        raise ValueError(
            f"edge_attr must have shape [{graph.num_edges}, edge_dim], not {list(edge_attr.shape)}"
        )
    edge_attr = edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr
    if not layer.add_self_loops:
        return edge_attr
    loops, fill = torch.sym_min(graph.num_sources, graph.num_nodes), layer.fill_value
    if isinstance(fill, str):
        # The loops that are replaced go to a group of their own, past the last node.
        sources, targets = given_edges(layer, graph)
        groups = targets.masked_fill(sources == targets, graph.num_nodes)
        plan = plan_own_index(groups, graph.num_nodes + 1)
        rows = reduce_over(edge_attr, plan, fill)[:loops]
    else:
        rows = edge_attr.new_zeros(loops, edge_attr.size(1))
        rows = rows + (fill.to(rows) if isinstance(fill, Tensor) else fill)
    return torch.cat([edge_attr, rows])


def _residual(layer: _GATBase, target: Tensor | None) -> Any:
    return None if layer.res is None or target is None else mapped(layer.res, target)


def _gat_output(layer: _GATBase, result: Any, residual: Any, graph: Graph) -> Any:
    out = _merged(layer, result if isinstance(result, Tensor) else result.out)
    if residual is not None:
        own, add = residual
        out = plus(add(own, out), layer.bias)
    else:  # never the op's own output: backward reads that, and the caller may write over this
        out = out.clone() if layer.bias is None else out + layer.bias
    if isinstance(result, Tensor):
        return out
    edges, weights = given_edges(layer, graph), result.weights * result.kept
    if layer.add_self_loops:
        added = torch.arange(weights.size(0) - graph.num_edges, device=graph.device)
        stays = torch.cat([edges[0] != edges[1], torch.ones_like(added, dtype=torch.bool)])
        edges, weights = torch.cat([edges, added.expand(2, -1)], 1)[:, stays], weights[stays]
    return out, (edges, weights)
