"""`TupleSpace`: the k-tuples of a batch, and the maps between tuples, edges, nodes and graphs."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import combinations, permutations
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnops._derivatives import Differentiable
from gnnops._limits import require_memory
from gnnops._movable import Movable
from gnnops._schema import Arguments, bundle
from gnnops.ops._dtypes import integer_labels, per_row
from gnnops.ops._reductions import is_mean
from gnnops.ops.aggregate import gather, reduce_over
from gnnops.plans.graph import Graph, Plan, plan_index
from gnnops.plans.simple import distinct_edges
from gnnops.plans.tuple_list import TupleList, plan_listed

Positions = int | Sequence[int]
_HIGHEST_ORDER = 32


@bundle
class Layout(NamedTuple):
    """What the kernels read of a `TupleSpace`."""

    ptr: Tensor  # [B + 1]: each graph's first node
    starts: Tensor  # [k + 1, B + 1]: each graph's first row, for every order up to k
    rows: Tensor  # [T, 0]: the number of tuples, as a size
    short_rows: Tensor  # the same for a lower order


class TupleSpace(Movable):
    """The ordered k-tuples of nodes within each graph of a batch, with no padding.

    Features have one row for each tuple: graph after graph, each one's tuples in row-major order.
    Build the space outside compiled code.

    Args:
        hops: keeps only the tuples whose nodes the first one reaches in this many edges; for k = 2
            or 3. Those are listed. The space of all n**k tuples holds O(nodes + edges) memory.
        root: "edge" keeps only the triples whose second node is a neighbour of the first.
    """

    _constants = ("k", "hops", "root")

    hops: int | None = None
    root = "node"
    _listed: TupleList | None = None

    def __init__(self, graph: Graph, k: int, hops: int | None = None, root: str = "node") -> None:
        if not isinstance(k, int) or not 1 <= k <= _HIGHEST_ORDER:
            raise ValueError(f"k must be an integer from 1 to {_HIGHEST_ORDER}, not {k!r}")
        if hops is not None and not (type(hops) is int and hops >= 1 and k in (2, 3)):
            raise ValueError(f"hops takes an integer from 1, and k = 2 or 3; not {hops!r} and {k}")
        if root != "node" and (root, k) != ("edge", 3):
            raise ValueError(f"root must be 'node', or 'edge' if k = 3; not {root!r} with k = {k}")
        self.k, self.graph, self.hops, self.root = k, graph, hops, root
        self.distinct, numbers = distinct_edges(graph)
        self._merge = plan_index(numbers, self.distinct.num_edges)
        if not self.is_dense:
            self._listed, k = TupleList(graph, k, hops, root), 1

        sizes = graph.ptr.diff()
        counts = sizes.tolist()
        totals = [sum(n**order for n in counts) for order in range(k + 1)]
        largest = max(counts, default=0)
        if counts:
            require_memory(
                4 * totals[k],
                f"graph {counts.index(largest)} has {largest} nodes, and one float32 channel on "
                f"the batch's {totals[k]:,} {k}-tuples",
                graph.device,
                "keep the near ones with hops" if k in (2, 3) else "",
            )
        orders = torch.arange(k + 1, device=graph.device)
        self._starts = F.pad((sizes ** orders[:, None]).cumsum(1), (1, 0))
        # Lengths of empty tensors, which torch.compile can treat as dynamic.
        self._rows = tuple(sizes.new_empty(total, 0) for total in totals)

    @property
    def is_dense(self) -> bool:
        """Whether it has all tuples by construction."""
        return self.hops is None and self.root == "node"

    @property
    def num_tuples(self) -> int:
        return self._rows[-1].size(0) if self.is_dense else self.listed().size

    @property
    def ptr(self) -> Tensor:
        """[B + 1]: the first row of each graph."""
        if self.is_dense:
            return self._starts[-1].clone()
        return self.listed().starts()[self.graph.ptr].long()

    def listed(self) -> TupleList:
        """The tuples one by one, with their plans. A dense space lists them at the first call."""
        if self._listed is None:
            if self.k not in (2, 3):
                raise ValueError(f"this needs a space with k = 2 or 3, not {self.k}")
            with torch.inference_mode(False):
                self._listed = TupleList(self.graph, self.k, None)
        return self._listed

    def planned(self, *ops: str) -> TupleSpace:
        """This space, with the plans of lifts and pools and of these ops made now.

        A hop-limited space makes a plan at its first use and keeps it. Compiled code cannot keep
        one, so name what it uses: a scope of `tuple_aggregate`, the same followed by " with self",
        "product" or "transpose".
        """
        if self.is_dense:
            return self
        listed = self.listed()
        for order in range(self.k):
            for positions in combinations(range(self.k), order):
                listed.projection(positions)
        if self.k > 2:
            self.lower(2).planned()
        for op in ops:
            scope = op.removesuffix(" with self")
            if op == "product" and self.k == 2:
                listed.products()
            elif op == "transpose" and self.k > 1:
                self._swapping(0, 1)
            elif scope in ("local", "nonlocal"):
                listed.sums(scope == "local", op != scope)
            elif scope == "all":
                for position in range(self.k):
                    listed.lines(position)
            else:
                raise ValueError(f"a space with k = {self.k} has no plan {op!r}")
        return self

    def lower(self, k: int) -> TupleSpace:
        """The space of shorter tuples on the same graph."""
        if not 1 <= k <= self.k:
            raise ValueError(f"k must be from 1 to {self.k}, not {k}")
        if k == self.k:
            return self
        limited = k == 2 and self.hops is not None
        if k == 2 and self.root == "edge" and not limited:
            return TupleSpace(self.graph, 2)
        return TupleSpace.of(
            k=k,
            hops=self.hops if limited else None,
            _listed=self.listed().of_pairs() if limited else None,
            graph=self.graph,
            distinct=self.distinct,
            _merge=self._merge,
            _starts=self._starts[: k + 1],
            _rows=self._rows[: k + 1],
        )

    def layout(self, short: int | None = None) -> Layout:
        """What the kernels read, with the row count of order `short`, by default k - 1."""
        short_rows = self._rows[self.k - 1 if short is None else short]
        return Layout(self.graph.batching()[0], self._starts, self._rows[-1], short_rows)

    def nodes(self) -> Tensor:
        """[T, k] int64: the nodes of each tuple."""
        if not self.is_dense:
            return torch.stack(self.listed().columns(), 1).long()
        numbers = torch.arange(self.graph.num_nodes, dtype=torch.float64, device=self.graph.device)
        return torch.stack([self.lift(numbers, j) for j in range(self.k)], 1).long()

    def distances(self) -> Tensor:
        """[T, k - 1] int64: the hops from the first node to each other, or -1 without a path."""
        if not self.is_dense:
            return torch.stack(self.listed().distances(), 1).long()
        if self.k == 1:
            return self._rows[-1].clone()
        found = self.lower(2).listed().pairs.distances.double()
        return torch.stack([self.lift(found, (0, j)) for j in range(1, self.k)], 1).long()

    def rows_of(self, *nodes: Tensor) -> Tensor:
        """The rows of the tuples (nodes[0][i], ..., nodes[k - 1][i]), each within one graph.

        A tuple that the space lacks gets -1.
        """
        if not self.is_dense:
            return self.listed().rows_of(*nodes)
        ptr, graph = self.graph.ptr, self.graph.batch[nodes[0]]
        first = ptr[graph]
        size, index = ptr[graph + 1] - first, nodes[0] - first
        for node in nodes[1:]:
            index = index * size + (node - first)
        return self._starts[len(nodes)][graph] + index

    def atomic_types(
        self, node_label: Tensor | None = None, edge_label: Tensor | None = None
    ) -> Tensor:
        """[T, k + k²] int64. Two rows are equal if the tuples' atomic types are, in any batch.

        The columns are each position's node label, then for each two positions i, j:
        [v_i = v_j] + 2 · (0 without an edge v_i → v_j, else 1 + its label). Labels are [N] and [E]
        integers, those of edges not negative; of parallel edges, the largest label counts.
        """
        graph, nodes = self.graph, self.nodes()
        node_label = integer_labels(node_label, "node_label", graph.num_nodes, graph.device)
        edge_label = integer_labels(edge_label, "edge_label", graph.num_edges, graph.device)
        if (edge_label < 0).any():
            raise ValueError("edge_label must not be negative")
        pairs = self.lower(2) if self.k > 1 else TupleSpace(graph, 2)
        edges = nodes.new_zeros(pairs.num_tuples + 1)  # the last is for the pairs that it lacks
        edges.scatter_reduce_(0, pairs.rows_of(*graph.edge_index), edge_label + 1, "amax")
        columns = nodes.unbind(1)
        relations = [(u == v) + 2 * edges[pairs.rows_of(u, v)] for u in columns for v in columns]
        return torch.cat([node_label[nodes], torch.stack(relations, 1)], 1)

    def lift(self, x: Tensor, positions: Positions) -> Tensor:
        """out[v] = x[the nodes of v at `positions`, which rise].

        `x` has a row for each node if that is one position, for each pair if two, and for each
        graph if none. Pairs are those of `lower(2)`, and one that is not among them gives zeros.
        """
        return self._project(x, positions, mean=False, pool=False)

    def pool(self, x: Tensor, positions: Positions = (), reduce: str = "sum") -> Tensor:
        """Sums or averages over all but `positions`: to graphs, to nodes, or to a lower order."""
        mean = is_mean(reduce)
        if not isinstance(positions, int) and not positions and self.k > 1 and self.is_dense:
            # By way of nodes, so that one large graph still gives every thread work.
            return self.lower(1).pool(self.pool(x, 0, reduce), (), reduce)
        return self._project(x, positions, mean=mean, pool=True)

    def diagonal(self, x: Tensor) -> Tensor:
        """[N, ...]: the rows of the tuples (v, ..., v)."""
        require_rows(x, self.num_tuples, "x", "tuple")
        return x.index_select(0, self._diagonal_rows())

    def transpose(self, x: Tensor, first: int = 0, second: int = 1) -> Tensor:
        """out[v] = x[v with the nodes at two positions swapped], or zeros if the space lacks it."""
        require_rows(x, self.num_tuples, "x", "tuple")
        if first == second or not (0 <= first < self.k and 0 <= second < self.k):
            raise ValueError(f"expected two different positions below {self.k}: {first}, {second}")
        if self.is_dense:
            return gather(x, self._swapped(first, second))
        return reduce_over(x, self._swapping(min(first, second), max(first, second)))

    def _swapped(self, first: int, second: int) -> Tensor:
        nodes = list(self.nodes().unbind(1))
        nodes[first], nodes[second] = nodes[second], nodes[first]
        return self.rows_of(*nodes)

    def _swapping(self, first: int, second: int) -> Plan:
        return self.listed().planned(
            f"transpose{first}{second}",
            lambda: plan_listed(self._swapped(first, second), self.num_tuples),
        )

    def lift_diagonal(self, x: Tensor, into: Tensor | None = None) -> Tensor:
        """Each node's row on its tuple (v, ..., v), and zeros elsewhere, or added to `into`."""
        require_rows(x, self.graph.num_nodes, "x", "node")
        return self._placed(x, self._diagonal_rows(), into)

    def lift_edges(
        self, x: Tensor, positions: tuple[int, int] = (0, 1), into: Tensor | None = None
    ) -> Tensor:
        """The sum of x over the edges v_i → v_j, for positions (i, j); added to any `into`."""
        require_rows(x, self.graph.num_edges, "x", "edge")
        if tuple(positions) not in list(permutations(range(self.k), 2)):
            raise ValueError(
                f"positions must be two different ones below {self.k}, not {positions}"
            )
        if self.k > 2:
            i, j = positions
            if not self.is_dense:  # the pair (v_j, v_i) may not be listed
                listed, pairs = self.listed(), self.lower(2).lift_edges(x)
                lifted = reduce_over(pairs, listed.projection((i, j)).transposed())
                return lifted if into is None else into.add_(lifted)
            pairs = self.lower(2).lift_edges(x, (0, 1) if i < j else (1, 0))
            lifted = self.lift(pairs, (min(i, j), max(i, j)))
            return lifted if into is None else into.add_(lifted)
        ends = self.distinct.edge_index
        rows = self.rows_of(ends[positions[0]], ends[positions[1]])
        x = reduce_over(x, self._merge)
        if not self.is_dense:  # it may lack the reverse of an edge, which then adds zeros
            x, rows = torch.where(per_row(rows >= 0, x), x, 0), rows.clamp(min=0)
        return self._placed(x, rows, into)

    def __repr__(self) -> str:
        limits = "" if self.is_dense else f", hops={self.hops}, root={self.root!r}"
        return f"TupleSpace(k={self.k}{limits}, num_tuples={self.num_tuples}, graph={self.graph})"

    def _diagonal_rows(self) -> Tensor:
        if self.root == "edge":
            raise ValueError("a space that is rooted at edges has no diagonal")
        return self.rows_of(
            *[torch.arange(self.graph.num_nodes, device=self.graph.device)] * self.k
        )

    def _placed(self, x: Tensor, rows: Tensor, into: Tensor | None) -> Tensor:
        """No row is named twice, so the result does not depend on the order of additions."""
        if into is None:
            into = x.new_zeros(self.num_tuples, *x.shape[1:])
        require_rows(into, self.num_tuples, "into", "tuple")
        return into.index_add_(0, rows, x.to(into.dtype))

    def _project(self, x: Tensor, positions: Positions, *, mean: bool, pool: bool) -> Tensor:
        given = [positions] if isinstance(positions, int) else positions
        kept = [operator.index(j) for j in given]  # constants, in compiled code too
        if kept != [j for j in range(self.k) if j in kept]:
            raise ValueError(f"positions must rise from 0 to at most {self.k - 1}, not {positions}")
        if len(kept) == self.k:
            require_rows(x, self.num_tuples, "x", "tuple")
            return x
        if not self.is_dense:
            plan = self.listed().projection(kept)
            plan = plan if pool else plan.transposed()
            unit = "tuple" if pool else ("graph", "node", "pair")[len(kept)]
            require_rows(x, plan.num_sources, "x", unit)
            return reduce_over(x, plan, "mean" if mean else "sum")
        mask = sum(2**j for j in kept)
        return _project(x=x, layout=self.layout(len(kept)), kept=mask, mean=mean, pool=pool)


def require_rows(x: Tensor, rows: int, name: str, unit: str) -> None:
    if x.dim() == 0 or x.size(0) != rows:
        raise ValueError(
            f"{name} must have {rows} rows, one for each {unit}, not shape {list(x.shape)}"
        )


def _fake_project(a: Arguments) -> Tensor:
    rows = a.layout.short_rows if a.pool else a.layout.rows
    return a.x.new_empty(rows.size(0), *a.x.shape[1:])


# Lifting and pooling are each other's adjoint.
_project = Differentiable(
    "tuple_project(Tensor x, Layout layout, int kept, bool mean, bool pool) -> Tensor",
    _fake_project,
    inputs=("x",),
    adjoint=lambda a: {"pool": not a.pool},
    channels=("x",),
)
