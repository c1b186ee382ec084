"""`Graph`, the plan that every op reads."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnops._library import define
from gnnops._movable import Movable, register_tuple
from gnnops._schema import bundle


@bundle
class Plan(NamedTuple):
    """The edges as int32 compressed rows, by target (`in_`) and by source (`out_`).

    A row lists its edges in the caller's order: the node at the other end, and the edge's number.
    """

    in_offsets: Tensor
    in_sources: Tensor
    in_edges: Tensor
    out_offsets: Tensor
    out_targets: Tensor
    out_edges: Tensor

    def transposed(self) -> Plan:
        in_offsets, in_sources, in_edges, out_offsets, out_targets, out_edges = self
        return Plan(out_offsets, out_targets, out_edges, in_offsets, in_sources, in_edges)

    @property
    def num_targets(self) -> int:
        return self.in_offsets.size(0) - 1

    @property
    def num_sources(self) -> int:
        return self.out_offsets.size(0) - 1

    @property
    def num_edges(self) -> int:
        return self.in_edges.size(0)

    def in_degree(self) -> Tensor:
        return self.in_offsets[1:] - self.in_offsets[:-1]

    def sources(self) -> Tensor:
        """The source of each edge, in the caller's order."""
        return torch.empty_like(self.in_sources).index_put_((self.in_edges,), self.in_sources)

    def leaving(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """For each edge out of each of `nodes`: that node's index in `nodes`, and the edge's
        position in the `out_` rows. Their number depends on the data."""
        begin = self.out_offsets[nodes]
        counts = (self.out_offsets[nodes + 1] - begin).long()
        owner = torch.repeat_interleave(counts)
        steps = torch.arange(len(owner), device=owner.device)
        return owner, steps + (begin + counts - counts.cumsum(0))[owner]


register_tuple(Plan)


def _fake_plan_edges(
    edge_index: Tensor, num_sources: int, num_targets: int, ptr: Tensor | None, bipartite: bool
) -> list[Tensor]:
    edges = edge_index.size(-1)
    sizes = [num_targets + 1, edges, edges, num_sources + 1, edges, edges]
    if ptr is not None:
        sizes += [ptr.size(0), num_targets]
    return [edge_index.new_empty(size, dtype=torch.int32) for size in sizes]


def _fake_plan_index(index: Tensor, dim_size: int) -> tuple[Tensor, ...]:
    sizes = dim_size + 1, index.size(0), index.size(0)
    return tuple(index.new_empty(size, dtype=torch.int32) for size in sizes)


_plan_edges = define(
    "plan_edges(Tensor edge_index, SymInt num_sources, SymInt num_targets, Tensor? ptr, "
    "bool bipartite) -> Tensor[]",
    _fake_plan_edges,
)
_plan_index, group_own_index = (
    define(f"{name}(Tensor index, SymInt dim_size) -> (Tensor, Tensor, Tensor)", _fake_plan_index)
    for name in ("plan_index", "plan_own_index")
)


def plan_groups(offsets: Tensor, group: Tensor, order: Tensor | None = None) -> Plan:
    """The plan with one edge i → group[i] for each item. `order` sorts `group`, if it is not."""
    steps = torch.arange(group.size(0) + 1, dtype=torch.int32, device=group.device)
    # A plan that is kept enters compiled code, where a view of another input can fail.
    items = steps[:-1] if order is None else steps[:-1].clone()
    order = items if order is None else order
    return Plan(offsets, order, order, steps, group, items)


def plan_index(index: Tensor, size: int) -> Plan:
    """The plan with one edge i → index[i] for each item, in any order."""
    offsets, order, group = _plan_index(index, size)
    return plan_groups(offsets, group, order)


def plan_own_index(index: Tensor, size: int) -> Plan:
    """`plan_index` for an index known to be in range. Only the CPU checks, so no GPU waits."""
    offsets, order, group = group_own_index(index, size)
    return plan_groups(offsets, group, order)


def _count(value: Any) -> int:
    if isinstance(value, (int, torch.SymInt)):
        return value  # type: ignore[return-value]
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"num_nodes must be an integer or a pair of them, not {value!r}") from None


class Graph(Movable):
    """An immutable directed multigraph, or a batch of them, planned once for all ops.

    Args:
        edge_index: [2, E], int32 or int64, the source row first, in any order.
        num_nodes: an integer, or (sources, targets) for a bipartite graph.
        ptr: [B + 1] node offsets of the graphs in a batch; no edge may join two of them. In a
            bipartite graph it divides the targets.

    The graph shares no memory with its arguments.
    """

    def __init__(
        self, edge_index: Tensor, num_nodes: int | tuple[int, int], ptr: Tensor | None = None
    ) -> None:
        if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
            raise TypeError(f"edge_index must be a dense [2, E] tensor, not {_kind(edge_index)}")
        if not (ptr is None or isinstance(ptr, Tensor)):
            raise TypeError(f"ptr must be a tensor, not {_kind(ptr)}")
        bipartite = isinstance(num_nodes, (tuple, list))
        counts: Any = num_nodes if bipartite else (num_nodes, num_nodes)
        if len(counts) != 2:
            raise TypeError(f"num_nodes must be an integer or a pair of them, not {num_nodes!r}")
        tensors = _plan_edges(edge_index, _count(counts[0]), _count(counts[1]), ptr, bipartite)
        self._ptr: Tensor | None = None
        self._batch: Tensor | None = None
        if ptr is not None:
            *tensors, self._ptr, self._batch = tensors
        self._plan = Plan(*tensors)

    @classmethod
    def from_plan(cls, plan: Plan) -> Graph:
        """The graph of a plan that gnnops made, unchecked."""
        return cls.of(_plan=plan, _ptr=None, _batch=None)

    @property
    def plan(self) -> Plan:
        """What the kernels read. They trust it, so never write to it."""
        return self._plan

    @property
    def num_nodes(self) -> int:
        """The number of nodes; of targets, in a bipartite graph."""
        return self._plan.num_targets

    @property
    def num_sources(self) -> int:
        return self._plan.num_sources

    @property
    def num_edges(self) -> int:
        return self._plan.num_edges

    @property
    def num_graphs(self) -> int:
        return 1 if self._ptr is None else self._ptr.size(0) - 1

    @property
    def device(self) -> torch.device:
        return self._plan.in_offsets.device

    @property
    def edge_index(self) -> Tensor:
        """[2, E] int64, in the caller's order."""
        return torch.stack([self._plan.sources(), self._plan.transposed().sources()]).long()

    @property
    def ptr(self) -> Tensor:
        """[B + 1] int64 node offsets."""
        return self.batching()[0].long()

    @property
    def batch(self) -> Tensor:
        """[N] int64: the graph of each node."""
        return self.batching()[1].long()

    def batching(self) -> tuple[Tensor, Tensor]:
        """`ptr` and `batch` as the kernels read them: int32, and not to be written to."""
        if self._ptr is not None and self._batch is not None:
            return self._ptr, self._batch
        ends = torch.arange(2, dtype=torch.int32, device=self.device) * self.num_nodes
        return ends, ends.new_zeros(self.num_nodes)

    def in_degree(self) -> Tensor:
        """[N] int64: the number of edges into each node."""
        return self._plan.in_degree().long()

    def __repr__(self) -> str:
        nodes = self.num_nodes
        counts = nodes if self.num_sources == nodes else (self.num_sources, nodes)
        return (
            f"Graph(num_nodes={counts}, num_edges={self.num_edges}, "
            f"num_graphs={self.num_graphs}, device='{self.device}')"
        )


def _kind(value: object) -> str:
    return str(value.layout) if isinstance(value, Tensor) else type(value).__name__


def require_graph(graph: object, advice: str = "") -> None:
    if not isinstance(graph, Graph):
        kind = f"{type(graph).__module__.split('.')[0]}.{type(graph).__name__}"
        advice = advice or "gnnops.data.load(graphs).whole.graph makes one"
        raise TypeError(f"graph must be a gnnops.Graph, not {kind}; {advice}")


def as_graph(graph: Graph | Tensor, num_nodes: int | tuple[int, int]) -> Graph:
    """`graph` itself, or the plan of a plain `edge_index`. Nothing is cached between calls."""
    return graph if isinstance(graph, Graph) else Graph(graph, num_nodes)
