"""PyG's layers with gnnops's `forward`. As it imports PyG, it is loaded only when needed."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg

from gnnops.ops.linear import linear
from gnnops.plans.graph import Graph
from gnnops.pyg.layers import attention, convolution, gated, gin, pna
from gnnops.pyg.layers.gated import is_sigmoid
from gnnops.pyg.layers.linear import Linear as TorchLinear
from gnnops.pyg.layers.pna import SCALERS

_REDUCTIONS = {
    pyg.SumAggregation: "sum",
    pyg.MeanAggregation: "mean",
    pyg.MaxAggregation: "max",
    pyg.MinAggregation: "min",
    pyg.VarAggregation: "var",
    pyg.StdAggregation: "std",
}
_BASIC = ("add", "sum", "mean", "max", "min")
_STEPS = ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
_HOOKS = [f"_{step}_forward_{when}hooks" for step in _STEPS for when in ("pre_", "")]
_METHODS = (*_STEPS[1:], "forward", "update")


def _is_watched(layer: Any) -> bool:
    """Whether an explainer or a hook wants to see messages, which the kernels never form."""
    return bool(layer._explain) or any(getattr(layer, name) for name in _HOOKS)


def _is_plain(x: Any, edge_index: Any) -> bool:
    if isinstance(edge_index, Graph):
        return True
    source = x if isinstance(x, Tensor) else x[0]
    return (
        isinstance(edge_index, Tensor)
        and edge_index.layout == source.layout == torch.strided
        and edge_index.dtype in (torch.int64, torch.int32)
        and source.dim() == 2
        and source.is_floating_point()
    )


def _subclass(theirs: Any, ours: Any) -> type:
    fused: Callable[..., Any] = ours.forward

    @wraps(theirs.forward)  # PyG's to_hetero and model summaries read the signature
    def forward(self: Any, x: Any, edge_index: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_watched(self) or not _is_plain(x, edge_index):
            edges = edge_index.edge_index if isinstance(edge_index, Graph) else edge_index
            return theirs.forward(self, x, edges, *args, **kwargs)
        if isinstance(edge_index, EdgeIndex):
            if not isinstance(x, Tensor) and x[1] is None:  # only it knows the number of targets
                return theirs.forward(self, x, edge_index, *args, **kwargs)
            edge_index = edge_index.as_tensor()
        return fused(self, x, edge_index, *args, **kwargs)

    def keep_inherited_code(self: Any, raise_on_error: bool = False) -> None:
        """PyG would generate this class's `propagate` from the source of its `forward`."""

    members = {"forward": forward, "_set_jittable_templates": keep_inherited_code}
    return type(theirs.__name__, (theirs,), members | {"__module__": __name__})


class Linear(pyg.Linear):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


# By name, for pickle.
GCNConv = _subclass(pyg.GCNConv, convolution.GCNConv)
SAGEConv = _subclass(pyg.SAGEConv, convolution.SAGEConv)
GraphConv = _subclass(pyg.GraphConv, convolution.GraphConv)
GINConv = _subclass(pyg.GINConv, gin.GINConv)
GINEConv = _subclass(pyg.GINEConv, gin.GINEConv)
GATConv = _subclass(pyg.GATConv, attention.GATConv)
GATv2Conv = _subclass(pyg.GATv2Conv, attention.GATv2Conv)
TransformerConv = _subclass(pyg.TransformerConv, attention.TransformerConv)
PNAConv = _subclass(pyg.PNAConv, pna.PNAConv)
ResGatedGraphConv = _subclass(pyg.ResGatedGraphConv, gated.ResGatedGraphConv)

FUSED: dict[Any, type] = {
    fused.__base__: fused
    for fused in (
        *(GCNConv, SAGEConv, GraphConv, GINConv, GINEConv),
        *(GATConv, GATv2Conv, TransformerConv, PNAConv, ResGatedGraphConv),
    )
}
_LINEAR = {pyg.Linear: Linear, torch.nn.Linear: TorchLinear}


def is_layer(module: torch.nn.Module) -> bool:
    return isinstance(module, pyg.MessagePassing)


def obstacle(layer: Any) -> str | None:
    """Why one of PyG's layers cannot move onto the kernels, if it cannot."""
    kind = type(layer)
    if kind in FUSED.values():
        return None
    if kind not in FUSED:
        bases = [base.__name__ for base in FUSED if isinstance(layer, base)]
        return (
            f"a subclass of {bases[0]} may compute something else"
            if bases
            else "it has no fused form"
        )
    if replaced := [name for name in _METHODS if name in vars(layer)]:
        return f"its {replaced[0]} was replaced"
    if _is_watched(layer):
        return "an explainer or a hook reads its messages"
    option = _unsupported_option(layer)
    return option and f"{option}={getattr(layer, option)!r} is not supported"


def _unsupported_option(layer: Any) -> str | None:
    kind = type(layer)
    if layer.flow != "source_to_target":
        return "flow"
    if layer.node_dim not in (0, -2):
        return "node_dim"
    if kind is pyg.ResGatedGraphConv and not is_sigmoid(layer.act):
        return "act"
    fill = getattr(layer, "fill_value", 0)
    if fill is None or (isinstance(fill, str) and fill not in _BASIC):
        return "fill_value"
    if kind is pyg.PNAConv:
        scaled = layer.aggr_module
        known = set(scaled.scaler) <= set(SCALERS) and _reduces(scaled.aggr)
        return None if known else "aggr_module"
    if kind is pyg.SAGEConv:
        names = [layer.aggr] if isinstance(layer.aggr, str) else layer.aggr
        allowed = _reduces(layer.aggr_module) and set(names) <= {*_BASIC, "var", "std"}
    elif kind in (pyg.GraphConv, pyg.GINConv, pyg.GINEConv):
        allowed = layer.aggr in _BASIC
    else:
        allowed = layer.aggr in (
            _BASIC if kind is pyg.GCNConv and not layer.normalize else _BASIC[:2]
        )
    return None if allowed else "aggr"


def _reduces(aggregation: Any) -> list[str]:
    """The arguments of `multi_aggregate` that do what `aggregation` does, or none."""
    concatenates = type(aggregation) is pyg.MultiAggregation and aggregation.mode == "cat"
    names = [
        _REDUCTIONS.get(type(one), "")
        for one in (aggregation.aggrs if concatenates else [aggregation])
    ]
    partial_gradient = any(getattr(one, "semi_grad", False) for one in aggregation.modules())
    return [] if partial_gradient or "" in names or len(set(names)) < len(names) else names


def fuse(layer: Any) -> None:
    """Changes the class of a layer with no `obstacle`, and of the linear maps in it."""
    if type(layer) is pyg.PNAConv:
        layer.aggregators = _reduces(layer.aggr_module.aggr)
    layer.__class__ = FUSED.get(type(layer), type(layer))
    for module in layer.modules():
        if type(module) in _LINEAR:
            module.__class__ = _LINEAR[type(module)]
