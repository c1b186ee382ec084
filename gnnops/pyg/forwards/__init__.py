"""The layers of PyG's whose whole `forward` is replaced, as that saves more than `propagate` can:
passes over the edges for self loops, normalisation and softmax, or a plan for each relation."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.nn.utils.parametrize import is_parametrized
from torch_geometric import nn as pyg

from gnnops._compat import has_global_hooks, kept_edges, needs_dispatcher
from gnnops.ops.aggregate import aggregate
from gnnops.plans.graph import Graph
from gnnops.pyg.aggregations import BASIC, layer_reductions, stock_name
from gnnops.pyg.forwards import diffusion, relations
from gnnops.pyg.fusion.stand_ins import is_traced
from gnnops.pyg.layers import attention, convolution, gated, gin, pna
from gnnops.pyg.layers.base import is_ordinary, plus, sides
from gnnops.pyg.watching import METHODS, is_watched

Forward = Callable[..., Any]

# Those that `gnnops.nn` has too. They run under torch.compile as well.
_OURS: dict[Any, Any] = {
    getattr(pyg, ours.__name__): ours
    for ours in (
        *(convolution.GCNConv, convolution.SAGEConv, convolution.GraphConv),
        *(attention.GATConv, attention.GATv2Conv, attention.TransformerConv),
        *(gin.GINConv, gin.GINEConv, gated.ResGatedGraphConv, pna.PNAConv),
    )
}
# The others, with the reductions that they have.
_SHORTCUTS: dict[Any, tuple[Forward, Any]] = {
    pyg.APPNP: (diffusion.appnp, BASIC[:1]),
    pyg.ChebConv: (diffusion.chebyshev, BASIC[:1]),
    pyg.GCN2Conv: (diffusion.gcn2, BASIC[:1]),
    pyg.LGConv: (diffusion.light_gcn, BASIC[:1]),
    pyg.RGCNConv: (relations.rgcn, BASIC),
    pyg.FastRGCNConv: (relations.fast_rgcn, BASIC),
}
_PARTS = {"forward", "__norm__", *METHODS} - {"propagate", "edge_updater"}


def is_leaving() -> bool:
    """Whether PyG's own code must run: under a tracer, an ONNX export or a transform."""
    return torch.onnx.is_in_onnx_export() if is_compiling() else needs_dispatcher()


def _is_on_kernels(x: Any, edge_index: Any) -> bool:
    source = x if isinstance(x, Tensor) else x[0]
    is_dense = source.layout == torch.strided
    return isinstance(edge_index, Graph) or (is_dense and (source.is_cpu or source.is_cuda))


def _cached_gcn(layer: Any, x: Tensor, kept: tuple[Tensor, Tensor]) -> Tensor:
    graph, x = sides(layer, x, kept[0])[2], layer.lin(x)
    return plus(aggregate(x, graph, edge_weight=convolution.flat(kept[1], x)), layer.bias)


def _by_ours(ours: Any, general: Forward) -> Forward:
    fused, fits, is_gcn = ours.forward.__wrapped__, ours.fits, ours is convolution.GCNConv

    def forward(self: Any, x: Any, edge_index: Any, *args: Any, **kwargs: Any) -> Any:
        if (
            not is_leaving()
            and is_ordinary(self, x, edge_index, [*args, *kwargs.values()])
            and _is_on_kernels(x, edge_index)
            and not has_global_hooks()
            and fits(self)
        ):
            kept = kept_edges(self) if is_gcn and self.normalize else None
            if kept is not None and isinstance(x, Tensor):
                return _cached_gcn(self, x, kept)
            if not (is_gcn and self.normalize and self.cached):  # else PyG's code fills the cache
                return fused(self, x, edge_index, *args, **kwargs)
        return general(self, x, edge_index, *args, **kwargs)

    return forward


def _takes_shortcut(layer: Any, reductions: Any) -> bool:
    # A parametrization may change with each reading, and PyG reads weights more often.
    if is_traced() or is_watched(layer) or has_global_hooks() or is_parametrized(layer):
        return False
    is_usual = layer.flow == "source_to_target" and layer.node_dim in (0, -2)
    is_cast = torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")
    return is_usual and not is_cast and layer_reductions(layer) in reductions


def _by_shortcut(shortcut: Forward, reductions: Any, general: Forward) -> Forward:
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        out = shortcut(self, *args, **kwargs) if _takes_shortcut(self, reductions) else None
        return general(self, *args, **kwargs) if out is None else out

    return forward


def light_gcn_embedding(self: Any, edge_index: Any, edge_weight: Any = None) -> Any:
    """`get_embedding` of PyG's `LightGCN` model, which need not call layers that nobody watches."""

    def is_plain(conv: Any) -> bool:
        is_stock = stock_name(conv) == "LGConv" and conv.normalize
        return is_stock and _takes_shortcut(conv, BASIC[:1])

    out = None
    if not is_traced() and edge_weight is None and all(map(is_plain, self.convs)):
        out = diffusion.light_gcn_sum(self, edge_index)
    return pyg.LightGCN.get_embedding(self, edge_index, edge_weight) if out is None else out


def _known_as(cls: Any, candidates: Any) -> Any:
    """The class among `candidates` whose code `cls` runs unchanged, if there is one."""
    for theirs in candidates:
        parts = [(getattr(cls, name, None), getattr(theirs, name, None)) for name in _PARTS]
        if all(a is b and (a is None or "torch_geometric" in str(a.__module__)) for a, b in parts):
            return theirs
    return None


def with_shortcut(cls: Any, general: Forward) -> Forward:
    """A `forward` for `cls` that calls `general` where it has no faster way. It runs in a pass."""
    if (theirs := _known_as(cls, _SHORTCUTS)) is None:
        return general
    return wraps(general)(_by_shortcut(*_SHORTCUTS[theirs], general))


def with_ours(cls: Any, general: Forward) -> Forward:
    """As `with_shortcut`, by the code of `gnnops.nn`, which takes a `Graph` and needs no pass."""
    if (theirs := _known_as(cls, _OURS)) is None:
        return general
    return wraps(general)(_by_ours(_OURS[theirs], general))
