"""What the layers with PyG's signatures share: their inputs, and the plans of one forward pass.

`gnnops.accelerate` runs these layers' `forward` on PyG's own modules. So a `forward` reads only
attributes that PyG's class has too, and calls no other method of its own class.
"""

from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from gnnops.plans.graph import Graph

Features = Tensor | tuple[Tensor, Tensor | None]
Channels = int | tuple[int, int]
Size = tuple[int | None, int | None] | None

# While an accelerated model runs: a copy of each edge_index that it has planned, with the plan.
PLANS: ContextVar[dict[Any, tuple[Tensor, Graph]] | None] = ContextVar("plans", default=None)


class Conv(nn.Module):
    """The base of the layers that stand in for PyG's."""

    def reset_parameters(self) -> None:
        for module in list(self.modules())[1:]:
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()  # type: ignore[operator]
        for name, parameter in self.named_parameters(recurse=False):
            if name == "bias":
                nn.init.zeros_(parameter)
            elif name.startswith("att"):
                nn.init.xavier_uniform_(parameter[0])


def new_bias(width: int, wanted: bool) -> nn.Parameter | None:
    return nn.Parameter(torch.zeros(width)) if wanted else None


def pair(channels: Channels) -> tuple[int, int]:
    return (channels, channels) if isinstance(channels, int) else channels


def sides(
    x: Features, edge_index: Graph | Tensor, size: Size = None
) -> tuple[Tensor, Tensor | None, Graph]:
    """The features of the sources and of the targets, and the graph between them."""
    source, target = (x, x) if isinstance(x, Tensor) else x
    if source.dim() != 2:
        raise ValueError(f"x must have shape [nodes, channels], not {list(source.shape)}")
    sources, targets = source.size(0), None if target is None else target.size(0)
    if isinstance(edge_index, Graph):
        counts = edge_index.num_sources, edge_index.num_nodes
        if sources != counts[0] or (targets is not None and targets != counts[1]):
            raise ValueError(f"x has {sources} sources and {targets} targets, unlike {edge_index}")
        targets = counts[1]
    if size is not None:
        for stated, found in zip(size, (sources, targets), strict=True):
            if stated is not None and found is not None and stated != found:
                raise ValueError(f"size is {size}, but there are {sources} and {targets} nodes")
        targets = size[1] if targets is None else targets
    if isinstance(edge_index, Graph):
        return source, target, edge_index
    return source, target, _planned(edge_index, (sources, sources if targets is None else targets))


def _planned(edge_index: Tensor, counts: tuple[int, int]) -> Graph:
    # Compiled code has no need of the table: the compiler merges equal calls.
    plans = None if is_compiling() else PLANS.get()
    if plans is None:
        return Graph(edge_index, counts)
    key = id(edge_index), counts
    # Contents decide, as neither identity nor a version counter sees every write.
    if key in plans:
        edges, graph = plans[key]
        if edges.device == edge_index.device and torch.equal(edges, edge_index):
            return graph
    graph = Graph(edge_index, counts)
    plans[key] = edge_index.clone(), graph
    return graph


def plus(out: Tensor, other: Tensor | None) -> Tensor:
    """out + other, in the memory of `out` if it can be. No backward pass may need `out`."""
    if other is None:
        return out
    return out.add_(other) if out.dtype == other.dtype else out + other


def required(target: Tensor | None) -> Tensor:
    if target is None:
        raise ValueError("this layer needs the targets' features too, but x[1] is None")
    return target


def check_edge_attr(edge_attr: Tensor | None, edge_dim: int | None) -> None:
    if (edge_attr is None) != (edge_dim is None):
        given = "no edge_attr" if edge_attr is None else "edge_attr"
        raise ValueError(f"the layer was made with edge_dim={edge_dim}, but was given {given}")
