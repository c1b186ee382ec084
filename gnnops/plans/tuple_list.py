"""`TupleList`: tuples that are listed one by one, and the plans of the ops on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_compiling

from gnnops._compat import under_transform
from gnnops._library import define
from gnnops._limits import require_memory
from gnnops._movable import Movable
from gnnops.plans.balls import Balls, balls, count_tuples, unknown_size
from gnnops.plans.graph import Graph, Plan, plan_own_index
from gnnops.plans.triples import Part, Triples, plan_triples

T = TypeVar("T")
_TUPLE_BYTES = 64  # the list, and the plan of a sparse graph's local sums

_find_triples = define(
    "find_triples(Tensor offsets, Tensor members, Tensor tags, Tensor centre, Tensor? root, "
    "Tensor base, SymInt stride, Tensor starts, Tensor keys) -> Tensor[]",
    lambda offsets, *_: [offsets.new_empty(3, unknown_size())],
)


class TupleList(Movable):
    """Pairs or triples in rising order, and every plan that has been made for them.

    Attributes:
        pairs: all pairs (first node, other node), with the distance, or -1 without a path.
        seconds, thirds: for each triple, the rows in `pairs` of its first node and each other.
        firsts: [pairs + 1]: the first triple that begins with each pair.
    """

    graph: Graph
    pairs: Balls
    seconds: Tensor | None
    thirds: Tensor | None
    firsts: Tensor | None
    plans: dict[str, Any]

    def __init__(self, graph: Graph, k: int, hops: int | None, root: str = "node") -> None:
        host = graph.to("cpu")
        reach = graph.num_nodes if hops is None else hops
        if hops is None:
            _require_listable(host.ptr.diff().double() ** (2 if root == "edge" else k), "tuples")
        sizes = count_tuples(graph, k, reach, root, _TUPLE_BYTES, together=True)[1]
        pairs = balls(host.plan, reach, sizes)
        pairs = _completed(pairs, host) if hops is None else pairs
        self.graph, self.pairs = graph, Balls(*(part.to(graph.device) for part in pairs))
        self.seconds, self.thirds, self.firsts, self.plans = None, None, None, {}
        if k == 3:
            starts, roots, _, distances = self.pairs
            counts = starts.diff()[roots] * (distances == 1 if root == "edge" else 1)
            self.firsts, self.seconds, self.thirds = _ranges(starts[roots], counts)

    @property
    def k(self) -> int:
        return 2 if self.seconds is None else 3

    @property
    def size(self) -> int:
        return (self.pairs.roots if self.seconds is None else self.seconds).size(0)

    def of_pairs(self) -> TupleList:
        if self.seconds is None:
            return self
        lacking = {"seconds": None, "thirds": None, "firsts": None}
        return self.planned(
            "pairs", lambda: TupleList.of(graph=self.graph, pairs=self.pairs, plans={}, **lacking)
        )

    def starts(self) -> Tensor:
        """[N + 1] int32: the first tuple that begins with each node."""
        return self.pairs.starts if self.firsts is None else self.firsts[self.pairs.starts]

    def columns(self) -> list[Tensor]:
        """The int32 nodes at each position."""
        _, roots, nodes, _ = self.pairs
        if self.seconds is None:
            return [roots, nodes]
        return [roots[self.seconds], nodes[self.seconds], nodes[self.thirds]]

    def distances(self) -> list[Tensor]:
        """From the first node to each other."""
        found = self.pairs.distances
        return [found] if self.seconds is None else [found[self.seconds], found[self.thirds]]

    def rows_of(self, *nodes: Tensor) -> Tensor:
        """int64 rows of nodes, pairs or triples, and -1 for those that are not listed."""
        if len(nodes) == 1:
            return nodes[0].long()
        second = _pair_rows(self.pairs, nodes[0], nodes[1])
        if len(nodes) == 2 or self.firsts is None:
            return second
        third, begin = _pair_rows(self.pairs, nodes[0], nodes[2]), self.firsts[second]
        listed = (second >= 0) & (third >= 0) & (self.firsts[second + 1] > begin)
        return torch.where(listed, begin + third - self.pairs.starts[nodes[0]], -1)

    def planned(self, name: str, make: Callable[[], T]) -> T:
        """The plan of this name, made at its first use. A tracer's own tensors are not kept."""
        if name in self.plans:
            return self.plans[name]
        if is_compiling() or under_transform():
            return make()
        with torch.inference_mode(False):  # so that training may use it later
            found = self.plans[name] = make()
        return found

    def projection(self, positions: Sequence[int]) -> Plan:
        """An edge from each tuple to its graph, its node or its pair at `positions`."""

        def make() -> Plan:
            columns, graph = self.columns(), self.graph
            if len(positions) == 0:
                return plan_own_index(graph.batching()[1][columns[0]], graph.num_graphs)
            if len(positions) == 1:
                return plan_own_index(columns[positions[0]], graph.num_nodes)
            rows = self.rows_of(*[columns[position] for position in positions])
            return plan_listed(rows, self.pairs.roots.size(0))

        return self.planned("projection" + "".join([str(one) for one in positions]), make)

    def lines(self, position: int) -> Plan:
        """An edge from each tuple to its line: the tuples that differ from it only there."""
        if self.seconds is None:
            return self.projection([1 - position])

        def make() -> Plan:
            first, second = [one for j, one in enumerate(self.columns()) if j != position]
            keys = first.long() * self.graph.num_nodes + second
            unique = torch.unique_consecutive if position == 2 else torch.unique
            distinct, numbers = unique(keys, return_inverse=True)
            return plan_own_index(numbers, distinct.size(0))

        return self.planned(f"lines{position}", make)

    def neighbours(self, position: int) -> tuple[Tensor, Tensor, Tensor]:
        """The triples (tuple, the tuple with w at `position`, edge), for each edge from some w to
        the tuple's node there. On the host."""
        columns = [column.cpu() for column in self.columns()]
        nodes, keys = self.graph.num_nodes, columns[-1].long()
        if self.k == 3:
            keys = keys + columns[1].long() * nodes
        stride = 0 if position == 0 else 1 if position == self.k - 1 else nodes
        base = keys - columns[position].long() * stride
        lists, root = [part.cpu() for part in self.graph.plan[:3]], columns[0] if position else None
        starts = self.starts().cpu()
        found = _find_triples(*lists, columns[position], root, base, stride, starts, keys)
        t, i, edges = found[0].unbind()
        return t, i, edges

    def _strangers(self, position: int) -> Part:
        """The same for each w that has no edge to that node, on the host."""
        offsets, order, _, _, line, _ = [part.cpu() for part in self.lines(position)]
        _require_listable(offsets.diff().double().square(), "terms of non-local sums")
        _, t, places = _ranges(offsets[line], offsets.diff()[line])
        i, nodes = order[places], self.columns()[position].cpu().long()
        source, target = self.graph.edge_index.cpu()
        count = self.graph.num_nodes
        apart = ~torch.isin(nodes[i] * count + nodes[t], source * count + target)
        return t[apart], i[apart], None

    def sums(self, local: bool, own: bool) -> Triples:
        """For each tuple, a row for itself if `own`, and one for the sum at each position."""

        def make() -> Triples:
            slots, rows = self.k + own, torch.arange(self.size, dtype=torch.int32)
            parts: list[Part] = [(rows * slots, rows, None)] if own else []
            for position in range(self.k):
                t, i, edges = self.neighbours(position) if local else self._strangers(position)
                parts.append((t * slots + (position + own), i, edges))
            sizes = self.size * slots, self.size, self.graph.num_edges
            return plan_triples(parts, sizes, self.graph.device)

        return self.planned(("local" if local else "nonlocal") + " with self" * own, make)

    def products(self) -> Triples:
        """The triples ((u, v), (u, w), (w, v)) of a list of pairs."""

        def make() -> Triples:
            starts, roots, nodes, _ = [part.cpu() for part in self.pairs]
            offsets, order = [part.cpu() for part in self.projection([1])[:2]]
            keys = nodes.long()
            found = _find_triples(
                offsets, roots[order], order, nodes, roots, torch.zeros_like(keys), 1, starts, keys
            )
            t, i, j = found[0].unbind()
            return plan_triples([(t, i, j)], [self.size] * 3, self.graph.device)

        return self.planned("products", make)


def plan_listed(rows: Tensor, size: int) -> Plan:
    """The plan with an edge i → rows[i] for each row that is not -1."""
    items = (rows >= 0).nonzero()[:, 0]
    return Graph(torch.stack([items, rows[items]]), (rows.size(0), size)).plan


def _require_listable(counts: Tensor, what: str) -> None:
    total, advice = float(counts.sum()), "use fewer hops, or fewer graphs at a time"
    require_memory(total * _TUPLE_BYTES, f"a list of {total:,.0f} {what}", advice=advice)
    if total >= 2**31:
        raise MemoryError(f"there are {total:,.0f} {what}, more than int32 can number; {advice}")


def _pair_rows(pairs: Balls, first: Tensor, second: Tensor) -> Tensor:
    nodes = pairs.starts.size(0)
    keys, wanted = pairs.roots.long() * nodes + pairs.nodes, first.long() * nodes + second
    rows = torch.searchsorted(keys, wanted)
    return torch.where(F.pad(keys, (0, 1), value=-1)[rows] == wanted, rows, -1)


def _ranges(begins: Tensor, counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For ranges that follow one another: their offsets, and each item's range and value."""
    offsets = F.pad(counts.cumsum(0, dtype=torch.int32), (1, 0))
    owners = torch.repeat_interleave(counts.int())
    items = torch.arange(owners.size(0), dtype=torch.int32, device=owners.device)
    return offsets, owners, items + (begins - offsets[:-1])[owners]


def _completed(connected: Balls, graph: Graph) -> Balls:
    """With the pairs of each graph that no path joins."""
    ptr, batch = graph.batching()
    starts, roots, nodes = _ranges(ptr[batch], ptr.diff()[batch])
    if len(roots) == len(connected.roots):
        return connected
    distances = torch.full_like(roots, -1)
    distances[(starts[:-1] - ptr[batch])[connected.roots] + connected.nodes] = connected.distances
    return Balls(starts, roots, nodes, distances)
