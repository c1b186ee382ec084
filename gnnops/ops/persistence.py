"""Persistent homology of graphs, in dimensions 0 and 1."""

from typing import NamedTuple

import torch
from torch import Tensor

from gnnops._derivatives import Differentiable, Tensors
from gnnops._library import define_named
from gnnops._movable import register_tuple
from gnnops._schema import Arguments
from gnnops.ops._dtypes import accumulator, autocast_pair, require_alike
from gnnops.plans.graph import Graph, as_graph

_TIE_ROUNDINGS = 64  # how far a few layers' sums drift apart with the order of their terms


class Pairs(NamedTuple):
    """(birth, death) pairs. Cells are the nodes, or the edges if those were given values.

    Attributes:
        dim0: [N, K, 2], the component that each node starts.
        essential: [N, K] bool, whether it never ends; its death is then the graph's last value.
        dim1: [cells, K, 2], each cell's value and the graph's last.
        cycles: [cells, K] int32, how often that pair occurs: the cycles that the cell closes.
    """

    dim0: Tensor
    essential: Tensor
    dim1: Tensor
    cycles: Tensor

    def diagram(self, dimension: int, filtration: int = 0) -> Tensor:
        """[P, 2]: all pairs of one dimension and filtration, of all graphs in the batch."""
        if dimension not in (0, 1):
            raise ValueError(f"dimension must be 0 or 1, not {dimension}")
        if dimension == 0:
            return self.dim0[:, filtration]
        return self.dim1[:, filtration].repeat_interleave(self.cycles[:, filtration], 0)


register_tuple(Pairs)


def persistence(
    f: Tensor,
    graph: Graph | Tensor,
    *,
    edge_values: Tensor | None = None,
    superlevel: bool = False,
    share_ties: bool = False,
    tolerance: float | None = None,
) -> Pairs:
    """The persistence pairs of each graph under each of K filtrations (Horn et al., 2022).

    Nodes enter in the order of `f`, and an edge once both its ends have. Where two components meet,
    the younger ends. The graph is read as simple and undirected: an edge counts once, whichever
    directions are listed, and self loops not at all. A NaN makes all pairs of its graph NaN in that
    filtration.

    Args:
        f: [N, K].
        edge_values: [E, K]. An edge also waits for the value of its first copy.
        superlevel: enter from the largest value down.
        share_ties: give the nodes of a graph with equal values the mean of their `dim0` pairs.
            Otherwise the lower-numbered node is the elder.
        tolerance: the widest gap within a tie, relative to the graph's largest |f| if that exceeds
            1. By default, 64 roundings.
    """
    if f.dim() != 2:
        raise ValueError(f"f must have shape [nodes, filtrations], not {list(f.shape)}")
    graph = as_graph(graph, f.size(0))
    require_alike(graph.device, f=(f, (graph.num_nodes, f.size(1))))
    if edge_values is not None:
        f, edge_values = autocast_pair(f, edge_values)
        shape = graph.num_edges, f.size(1)
        require_alike(f.device, f=(f, f.shape), edge_values=(edge_values, shape))
        f = torch.cat([f, edge_values])
    values = f.to(accumulator(f.dtype))
    if tolerance is None:
        tolerance = _TIE_ROUNDINGS * torch.finfo(values.dtype).eps
    elif not tolerance >= 0:
        raise ValueError(f"tolerance must not be negative, but is {tolerance}")
    keys = -values.detach() if superlevel else values.detach()
    ptr, batch = graph.batching()
    components, loops, essential, cycles, ties = _pairs(
        values=keys,
        plan=graph.plan,
        ptr=ptr,
        batch=batch,
        by_edge=edge_values is not None,
        share=share_ties,
        tolerance=tolerance,
    )
    dim0 = _take(values=values, entries=components, ties=ties if share_ties else None, ptr=ptr)
    dim1 = _take(values=values, entries=loops, ties=None, ptr=ptr)
    return Pairs(dim0.to(f.dtype), essential, dim1.to(f.dtype), cycles)


def _fake_pairs(a: Arguments) -> list[Tensor]:
    nodes, width = a.plan.num_targets, a.values.size(1)
    cells = a.plan.num_edges if a.by_edge else nodes
    new = a.plan.in_edges.new_empty
    return [
        new(nodes, width, 2),
        new(cells, width, 2),
        new(nodes, width, dtype=torch.bool),
        new(cells, width),
        new(nodes if a.share else 0, width),
    ]


def _take_gradients(a: Arguments, grad: Tensor) -> Tensors:
    rows = a.like.size(0)
    return {"values": _return(grad=grad, entries=a.entries, ties=a.ties, ptr=a.ptr, rows=rows)}


_pairs = define_named(
    "persistence_pairs(Tensor values, Plan plan, Tensor ptr, Tensor batch, bool by_edge, "
    "bool share, float tolerance) -> Tensor[]",
    _fake_pairs,
)
# A linear map and its adjoint, so each is the other's gradient.
_take = Differentiable(
    "take_pairs(Tensor values, Tensor entries, Tensor? ties, Tensor ptr) -> Tensor",
    lambda a: a.values.new_empty(a.entries.shape),
    inputs=("values",),
    keep=lambda a, _: {"like": a.entries.new_empty(a.values.size(0), 0)},
    gradients=_take_gradients,
    multilinear=True,
)
_return = Differentiable(
    "return_pairs(Tensor grad, Tensor entries, Tensor? ties, Tensor ptr, SymInt rows) -> Tensor",
    lambda a: a.grad.new_empty(a.rows, a.entries.size(1)),
    inputs=("grad",),
    keep=lambda *_: {},
    gradients=lambda a, grad: {
        "grad": _take(values=grad, entries=a.entries, ties=a.ties, ptr=a.ptr)
    },
    multilinear=True,
)
