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

from gnnops._compat import has_global_hooks, needs_dispatcher
from gnnops.plans.graph import Graph
from gnnops.pyg.aggregations import BASIC, layer_reductions
from gnnops.pyg.fusion.stand_ins import is_features, is_index, is_traced
from gnnops.pyg.layers import attention, convolution, gated, gin, pna
from gnnops.pyg.layers.base import is_ordinary
from gnnops.pyg.relations import relational
from gnnops.pyg.watching import METHODS, is_watched

Forward = Callable[..., Any]

_OURS: dict[Any, Any] = {
    getattr(pyg, ours.__name__): ours
    for ours in (
        *(convolution.GCNConv, convolution.SAGEConv, convolution.GraphConv),
        *(attention.GATConv, attention.GATv2Conv, attention.TransformerConv),
        *(gin.GINConv, gin.GINEConv, gated.ResGatedGraphConv, pna.PNAConv),
    )
}


def is_leaving() -> bool:
    """Whether PyG's own code must run: under a tracer, an ONNX export or a transform."""
    return torch.onnx.is_in_onnx_export() if is_compiling() else needs_dispatcher()


def _is_on_kernels(x: Any, edge_index: Any) -> bool:
    source = x if isinstance(x, Tensor) else x[0]
    is_dense = source.layout == torch.strided
    return isinstance(edge_index, Graph) or (is_dense and (source.is_cpu or source.is_cuda))


def _by_ours(ours: Any, general: Forward) -> Forward:
    fused, fits = ours.forward.__wrapped__, ours.fits
    caches = ours is convolution.GCNConv

    def forward(self: Any, x: Any, edge_index: Any, *args: Any, **kwargs: Any) -> Any:
        if (
            not is_leaving()
            and is_ordinary(self, x, edge_index, [*args, *kwargs.values()])
            and _is_on_kernels(x, edge_index)
            and not (caches and self.cached and self.normalize)
            and not has_global_hooks()
            and fits(self)
        ):
            return fused(self, x, edge_index, *args, **kwargs)
        return general(self, x, edge_index, *args, **kwargs)

    return forward


def _by_relations(general: Forward, is_fast: bool) -> Forward:
    def forward(self: Any, x: Any, edge_index: Any, edge_type: Any = None) -> Any:
        # A parametrization may change with each reading, and PyG reads the weight more often.
        if is_traced() or is_watched(self) or has_global_hooks() or is_parametrized(self):
            return general(self, x, edge_index, edge_type)
        # FastRGCNConv reads `aggr`, and only sums or averages.
        how = layer_reductions(self) if not is_fast else _FAST.get(self.aggr)
        sides = x if isinstance(x, tuple) else (x,)
        if (
            how in BASIC
            and (self.flow, self.node_dim) == ("source_to_target", 0)
            and all(is_features(one) and one.dim() == 2 and one.numel() for one in sides)
            and is_index(edge_index, 2)
            and is_index(edge_type, 1)
            and edge_index.shape == (2, max(len(edge_type), 1))
            and sides[0].dtype
            == sides[-1].dtype
            == torch.promote_types(sides[0].dtype, torch.float)
            and not torch.is_autocast_enabled(edge_index.device.type)
            and (out := relational(self, x, edge_index, edge_type, how[0])) is not None
        ):
            return out
        return general(self, x, edge_index, edge_type)

    return forward


_FAST = {"add": ["sum"], "sum": ["sum"], "mean": ["mean"]}


def whole_forward(cls: Any, general: Forward) -> Forward:
    """The `forward` for an accelerated `cls`. It calls `general` where it has no faster way."""
    steps = [name for name in ("forward", *METHODS) if name not in ("propagate", "edge_updater")]
    for theirs in (*_OURS, pyg.RGCNConv, pyg.FastRGCNConv):
        if all(getattr(cls, name) is getattr(theirs, name) for name in steps):
            if not theirs.forward.__module__.startswith("torch_geometric."):  # it was patched
                break
            if theirs in _OURS:
                return wraps(general)(_by_ours(_OURS[theirs], general))
            return wraps(general)(_by_relations(general, theirs is pyg.FastRGCNConv))
    return general
