"""Graph isomorphism layers, with PyG's arguments and checkpoint keys."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from gnnops.ops.aggregate import aggregate
from gnnops.plans.graph import Graph
from gnnops.pyg.aggregations import BASIC, layer_reductions
from gnnops.pyg.layers.base import Conv, Features, Size, or_pyg, sides
from gnnops.pyg.layers.linear import new_linear


class _GINBase(Conv):
    eps: Tensor

    def __init__(self, nn: Callable[[Tensor], Tensor], eps: float, train_eps: bool, options: Any):
        super().__init__(**options)
        self.nn, self.initial_eps = nn, eps
        if train_eps:
            self.eps = Parameter(torch.full((1,), float(eps)))
        else:
            self.register_buffer("eps", torch.full((1,), float(eps)))

    def fits(self) -> bool:
        is_number = isinstance(self.eps, Tensor) and self.eps.shape in ((), (1,))
        return is_number and layer_reductions(self) in BASIC

    def printed_arguments(self) -> str:
        return f"nn={self.nn}"

    def reset_parameters(self) -> None:
        super().reset_parameters()
        torch.nn.init.constant_(self.eps, self.initial_eps)


def _update(
    layer: _GINBase, x: Features, edges: Graph | Tensor, size: Size, edge_attr: Tensor | None = None
) -> Tensor:
    source, target, graph = sides(layer, x, edges, size)
    fused = isinstance(x, Tensor)
    if edge_attr is not None and edge_attr.shape[:-1] in ((), (1,)):  # PyG broadcasts one row
        edge_attr = edge_attr.expand(graph.num_edges, -1)
    if edge_attr is not None and edge_attr.dtype != source.dtype:
        dtype = torch.promote_types(edge_attr.dtype, source.dtype)
        source, edge_attr = source.to(dtype), edge_attr.to(dtype)
    out = aggregate(
        source,
        graph,
        layer_reductions(layer)[0],
        edge_attr=edge_attr,
        activation=None if edge_attr is None else "relu",
        self_weight=1 + layer.eps if fused else None,
    )
    return layer.nn(out if fused or target is None else out + (1 + layer.eps) * target)


class GINConv(_GINBase):
    """h'_v = nn((1 + ε) h_v + Σ_u h_u) (Xu et al., 2019).

    `x` is [N, C], or (sources, targets) for a bipartite graph. `edge_index` may be a `Graph`.
    """

    def __init__(
        self,
        nn: Callable[[Tensor], Tensor],
        eps: float = 0.0,
        train_eps: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(nn, eps, train_eps, kwargs)

    @or_pyg
    def forward(self, x: Features, edge_index: Graph | Tensor, size: Size = None) -> Tensor:
        return _update(self, x, edge_index, size)


class GINEConv(_GINBase):
    """h'_v = nn((1 + ε) h_v + Σ_u ReLU(h_u + e_uv)) (Hu et al., 2020).

    `edge_attr` is [E, C], or [E, edge_dim], which a linear map then takes to C.
    """

    def __init__(
        self,
        nn: Module,
        eps: float = 0.0,
        train_eps: bool = False,
        edge_dim: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(nn, eps, train_eps, kwargs)
        self.lin = None if edge_dim is None else new_linear(edge_dim, _input_width(nn))

    @or_pyg
    def forward(
        self,
        x: Features,
        edge_index: Graph | Tensor,
        edge_attr: Tensor | None = None,
        size: Size = None,
    ) -> Tensor:
        if edge_attr is None:
            raise ValueError("GINEConv needs edge_attr; for a graph without, use GINConv")
        return _update(
            self, x, edge_index, size, edge_attr if self.lin is None else self.lin(edge_attr)
        )


def _input_width(nn: Module) -> int:
    for module in nn.modules():
        for name in ("in_features", "in_channels"):
            if hasattr(module, name):
                return getattr(module, name)
    raise ValueError(
        "edge_dim needs an nn that starts with a layer with in_features or in_channels"
    )
