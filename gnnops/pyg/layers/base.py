"""What the layers with PyG's signatures share: their options, their inputs, and their way to PyG.

`gnnops.accelerate` runs these layers' `fits` and `forward` on PyG's own modules. So those read only
attributes that PyG's class has too, and call no other method of their own class.
"""

import sys
from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from gnnops._compat import MESSAGE_HOOKS, has_global_hooks, under_transform
from gnnops._extras import require
from gnnops.ops.linear import linear
from gnnops.plans.graph import Graph
from gnnops.pyg.aggregations import reductions
from gnnops.pyg.edges import planned
from gnnops.pyg.layers.linear import is_plain_linear
from gnnops.pyg.watching import is_watched

Features = Tensor | tuple[Tensor, Tensor | None]
Channels = int | tuple[int, int]
Size = tuple[int | None, int | None] | None
F = TypeVar("F", bound=Callable[..., Any])

_FLOWS = ("source_to_target", "target_to_source")


def pyg_side() -> Any:
    """The module that hands our layers to PyG. It imports PyG."""
    return require("gnnops.pyg.layers.twins", "pyg")


def aggregation(aggr: Any, options: Any) -> nn.Module | None:
    """PyG's module for `aggr`, unless the kernels need only its name."""
    names = aggr if isinstance(aggr, (list, tuple)) else [aggr]
    if not options and all(isinstance(name, str) for name in names) and reductions(aggr):
        return None
    return pyg_side().resolved(aggr, options)


class _Module(nn.Module):
    """Gives way to a `MessagePassing` as the base of `Conv`, once PyG is loaded."""


class Conv(_Module):
    """The base of the layers that stand in for PyG's. It takes the options of `MessagePassing`."""

    aggr: Any = "add"
    flow, node_dim, decomposed_layers = _FLOWS[0], -2, 1
    explain: bool | None = None
    aggr_module: Any

    def __init__(
        self,
        aggr: Any = "add",
        *,
        aggr_kwargs: dict[str, Any] | None = None,
        flow: str = "source_to_target",
        node_dim: int = -2,
        decomposed_layers: int = 1,
    ) -> None:
        super().__init__()
        if flow not in _FLOWS:
            raise ValueError(f"flow must be {_FLOWS[0]!r} or {_FLOWS[1]!r}, not {flow!r}")
        self.__dict__.update(_blank_state())
        self.flow, self.node_dim, self.decomposed_layers = flow, node_dim, decomposed_layers
        self.aggr = [str(one) for one in aggr] if isinstance(aggr, (list, tuple)) else str(aggr)
        self.aggr_module = aggregation(aggr, aggr_kwargs)
        _join_pyg()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.__dict__.update({k: v for k, v in _blank_state().items() if not hasattr(self, k)})

    def named_modules(self, *args: Any, **kwargs: Any) -> Any:
        _join_pyg()  # PyG may have been loaded since, and its tools come this way first
        return super().named_modules(*args, **kwargs)

    @abstractmethod
    def fits(self) -> bool:
        """Whether the fused `forward` can honour the layer's options and submodules."""

    def reset_parameters(self) -> None:
        for module in list(self.modules())[1:]:
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()  # type: ignore[operator]
        for name, parameter in self.named_parameters(recurse=False):
            if name == "bias":
                nn.init.zeros_(parameter)
            elif name.startswith("att"):
                nn.init.xavier_uniform_(parameter[0])

    def printed_arguments(self) -> str:
        return f"{self.in_channels}, {self.out_channels}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.printed_arguments()})"


def _blank_state() -> dict[str, Any]:
    return {"aggr_module": None} | {name: OrderedDict() for name in MESSAGE_HOOKS}


def _join_pyg() -> None:
    """PyG's tools pass over, in silence, any layer that is no instance of `MessagePassing`."""
    if _Module in Conv.__bases__ and "torch_geometric.nn" in sys.modules:
        Conv.__bases__ = (pyg_side().Recognised,)


def is_ordinary(layer: Any, x: Any, edge_index: Any, others: list[Any]) -> bool:
    """Whether a fused `forward` has this call: matrices, a list of edges, and nobody watching."""
    source = x
    if not isinstance(x, Tensor):
        if not isinstance(x, (tuple, list)) or layer.flow != _FLOWS[0]:
            return False
        source = x[0]
    if not isinstance(source, Tensor) or source.dim() != 2 or layer.node_dim not in (0, -2):
        return False
    if not isinstance(edge_index, Graph):
        is_dense = isinstance(edge_index, Tensor) and edge_index.layout == torch.strided
        if not is_dense or edge_index.dtype not in (torch.int64, torch.int32):
            return False
        # An EdgeIndex may be alone in knowing the number of targets.
        if source is not x and x[1] is None and hasattr(edge_index, "as_tensor"):
            return False
    for other in others:
        if isinstance(other, Tensor) and other.dim() > 2:
            return False
    return source.is_floating_point() and not is_watched(layer)


def or_pyg(fused: F) -> F:
    """Marks a fused `forward`. PyG's own code runs the calls that it does not have."""
    name = fused.__qualname__.split(".")[0]

    @wraps(fused)
    def forward(self: Conv, x: Any, edge_index: Any, *args: Any, **kwargs: Any) -> Any:
        if is_ordinary(self, x, edge_index, [*args, *kwargs.values()]) and self.fits():
            return fused(self, x, edge_index, *args, **kwargs)
        return pyg_side().twin(self, name).forward(x, edge_index, *args, **kwargs)

    return forward  # type: ignore[return-value]


def new_bias(width: int, wanted: bool) -> nn.Parameter | None:
    return nn.Parameter(torch.zeros(width)) if wanted else None


def pair(channels: Channels) -> tuple[int, int]:
    return (channels, channels) if isinstance(channels, int) else channels


def sides(
    layer: Any, x: Features, edge_index: Any, size: Size = None
) -> tuple[Tensor, Tensor | None, Graph]:
    """The features of the sources and of the targets, and the graph along which messages flow."""
    source, target = (x, x) if isinstance(x, Tensor) else x
    sources, targets = source.size(0), None if target is None else target.size(0)
    if isinstance(edge_index, Graph):
        counts = edge_index.num_sources, edge_index.num_nodes
        if sources != counts[0] or (targets is not None and targets != counts[1]):
            raise ValueError(f"x has {sources} sources and {targets} targets, unlike {edge_index}")
        targets = counts[1]
    elif hasattr(edge_index, "as_tensor"):
        size, edge_index = edge_index.sparse_size(), edge_index.as_tensor()
    if size is not None:
        for stated, found in zip(size, (sources, targets), strict=True):
            if stated is not None and found is not None and stated != found:
                raise ValueError(f"size is {size}, but there are {sources} and {targets} nodes")
        targets = size[1] if targets is None else targets
    graph = edge_index
    if not isinstance(graph, Graph):
        graph = planned(edge_index, (sources, sources if targets is None else targets))
    if layer.flow != _FLOWS[0]:
        graph = Graph.from_plan(graph.plan.transposed())
    return source, target, graph


def given_edges(layer: Any, graph: Graph) -> Tensor:
    """The `edge_index` from which `sides` made `graph`."""
    return graph.edge_index if layer.flow == _FLOWS[0] else graph.edge_index.flip(0)


def plus(out: Tensor, other: Tensor | None) -> Tensor:
    """out + other, in the memory of `out` if it can be. `out` must be the result of an op that the
    layer called itself, and no backward pass may need it."""
    if other is None:
        return out
    return out.add_(other) if out.dtype == other.dtype and not under_transform() else out + other


def mapped(lin: Any, x: Tensor) -> tuple[Tensor, Callable[[Tensor, Tensor], Tensor]]:
    """`lin(x)`, and the way to add to it. A hook may keep what a submodule returns."""
    if is_plain_linear(lin) and not has_global_hooks():
        return linear(x, lin.weight, lin.bias), plus
    return lin(x), torch.add


def required(target: Tensor | None) -> Tensor:
    if target is None:
        raise ValueError("this layer needs the targets' features too, but x[1] is None")
    return target


def check_edge_attr(edge_attr: Tensor | None, edge_dim: int | None) -> None:
    if (edge_attr is None) != (edge_dim is None):
        given = "no edge_attr" if edge_attr is None else "edge_attr"
        raise ValueError(f"the layer was made with edge_dim={edge_dim}, but was given {given}")
