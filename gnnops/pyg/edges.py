"""The plans of a model's edges, which its layers share during one forward pass."""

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
    """A graph, with what gathers and reductions along its edges need."""

    def __init__(self, graph: Graph, index: Tensor | None = None) -> None:
        self.graph, self._index = graph, index
        self._groups: dict[int, Plan] = {}
        self._unread: dict[int, Tensor | None] = {}

    @cached_property
    def flipped(self) -> "Edges":
        index = None if self._index is None else self._index.flip(0)
        return Edges(Graph.from_plan(self.graph.plan.transposed()), index)

    def _towards(self, end: int) -> Plan:
        return self.graph.plan if end == TARGET else self.graph.plan.transposed()

    def groups(self, end: int) -> Plan:
        """The plan that takes each edge, as a row of a table, to its source or its target."""
        if end not in self._groups:
            plan = self._towards(end)
            nodes = plan.transposed().sources() if self._index is None else self._index[end].int()
            self._groups[end] = plan_groups(plan.in_offsets, nodes.contiguous(), plan.in_edges)
        return self._groups[end]

    def unread(self, end: int) -> Tensor | None:
        """A mask of the nodes that are at this end of no edge, or None if there are none."""
        if end not in self._unread:
            mask = self._towards(end).in_degree() == 0
            self._unread[end] = None if mask.is_cpu and not mask.any() else mask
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
        plans[graph.num_sources, graph.num_nodes] = Edges(graph, edge_index.detach())
    return edge_index


def edges_of(edge_index: Tensor, counts: tuple[int, int]) -> Edges:
    """The plan of `edge_index` between this many sources and targets."""
    plans = _CONSTANT.get(edge_index)
    if plans is None:
        return once(counts, [edge_index], lambda index: Edges(Graph(index, counts), index))
    if counts not in plans:
        plans[counts] = Edges(Graph(edge_index, counts), edge_index.detach())
    return plans[counts]


def planned(edge_index: Tensor, counts: tuple[int, int]) -> Graph:
    # Compiled code has no need of the table: the compiler merges equal calls.
    return Graph(edge_index, counts) if is_compiling() else edges_of(edge_index, counts).graph
