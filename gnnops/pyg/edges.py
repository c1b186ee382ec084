"""The plans of a model's edges, which its layers share during one forward pass."""

import copy
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.utils.weak import WeakIdKeyDictionary

from gnnops.plans.graph import Graph, Plan, plan_groups

T = TypeVar("T")
SOURCE, TARGET = 0, 1

# While a pass is open: what has been computed in it, beside copies of the tensors that went in.
PASS: ContextVar[dict[Hashable, list[tuple[list[Tensor], Any]]] | None] = ContextVar(
    "pass", default=None
)
# For each edge_index that nobody writes to, its plans. They last as long as the tensor.
_CONSTANT: Any = WeakIdKeyDictionary()


class Edges:
    """A list of edges that nobody writes to. Each plan for it is made when it is first needed."""

    def __init__(self, index: Tensor, counts: tuple[int, int]) -> None:
        self.index, self.counts, self.size = index, counts, index.size(-1)
        self._groups: dict[int, Plan] = {}
        self._unread: dict[int, Tensor] = {}
        self._original: Edges | None = None

    @cached_property
    def graph(self) -> Graph:
        if self._original is None:
            return Graph(self.index, self.counts)
        return Graph.from_plan(self._original.graph.plan.transposed())

    @cached_property
    def flipped(self) -> "Edges":
        flipped = Edges(self.index.flip(0), (self.counts[1], self.counts[0]))
        flipped._original = copy.copy(self)  # as a cycle would keep both alive
        return flipped

    @cached_property
    def nodes(self) -> tuple[Tensor, ...]:
        """The source and the target of each edge, as int64."""
        return self.index.long().unbind()

    def _towards(self, end: int) -> Plan:
        return self.graph.plan if end == TARGET else self.graph.plan.transposed()

    def groups(self, end: int) -> Plan:
        """The plan that takes each edge, as a row of a table, to its source or its target."""
        if end not in self._groups:
            plan, nodes = self._towards(end), self.index[end].int().contiguous()
            self._groups[end] = plan_groups(plan.in_offsets, nodes, plan.in_edges)
        return self._groups[end]

    def unread(self, end: int) -> Tensor:
        """The nodes that are at this end of no edge."""
        if end not in self._unread:
            self._unread[end] = (self._towards(end).in_degree() == 0).nonzero().flatten()
        return self._unread[end]


def once(key: Hashable, tensors: Sequence[Tensor], compute: Callable[..., T]) -> T:
    """`compute(*tensors)`, or its result from earlier in this pass. It must need no gradient.

    Contents decide, as neither identity nor a version counter sees every write.
    """
    table = PASS.get()
    if table is None:
        return compute(*tensors)
    kinds = tuple((tensor.shape, tensor.dtype, tensor.device) for tensor in tensors)
    entries = table.setdefault((key, kinds, torch.is_inference_mode_enabled()), [])
    for copies, result in reversed(entries):
        if all(map(torch.equal, copies, tensors)):
            return result
    copies = [tensor.clone() for tensor in tensors]
    entries.append((copies, compute(*copies)))
    return entries[-1][1]


def as_constant(edge_index: Tensor, graph: Graph | None = None) -> Tensor:
    """Notes that nobody will write to `edge_index`, whose plan is `graph` if that is given."""
    plans = _CONSTANT.setdefault(edge_index, {})
    if graph is not None:
        counts = graph.num_sources, graph.num_nodes
        plans[counts] = Edges(edge_index.detach(), counts)
        plans[counts].graph = graph
    return edge_index


def edges_of(edge_index: Tensor, counts: tuple[int, int]) -> Edges:
    """The plan of `edge_index` between this many sources and targets."""
    plans = _CONSTANT.get(edge_index)
    if plans is None:
        return once(counts, [edge_index], lambda index: Edges(index, counts))
    if counts not in plans:
        plans[counts] = Edges(edge_index.detach(), counts)
    return plans[counts]


def planned(edge_index: Tensor, counts: tuple[int, int]) -> Graph:
    # Compiled code has no need of the table: the compiler merges equal calls.
    if is_compiling() or (PASS.get() is None and not _CONSTANT):
        return Graph(edge_index, counts)
    return edges_of(edge_index, counts).graph
