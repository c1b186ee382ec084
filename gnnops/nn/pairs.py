"""Layers of subgraph networks, on pairs (u, v) in which u is the root."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from gnnops.nn.dense import MLP, Linear, of_parts
from gnnops.ops.aggregate import aggregate, reduce_over
from gnnops.ops.triples import triple_sum
from gnnops.ops.tuple_matmul import tuple_matmul
from gnnops.ops.tuple_space import TupleSpace, require_rows
from gnnops.plans import pair_terms
from gnnops.plans.pair_terms import DISTANCE_CODES, Terms
from gnnops.plans.tuple_list import TupleList


class PairEncoder(nn.Module):
    """h(u, v) = A x_u + B x_v + an embedding of min(d(u, v), 5) + the vector of any edge u → v.

    With `root="edge"`, a tuple (u, j, v) gets its three nodes and the distances of v from u and j.
    """

    def __init__(self, width: int, root: str = "node") -> None:
        super().__init__()
        if root not in ("node", "edge"):
            raise ValueError(f"root must be 'node' or 'edge', not {root!r}")
        self.k = 3 if root == "edge" else 2
        self.from_nodes = Linear(width, self.k * width, bias=False)
        self.distances = nn.Parameter(torch.randn((self.k - 1) * DISTANCE_CODES, width))

    def plan(self, space: TupleSpace) -> None:
        """As `PairConv.plan`."""
        pair_terms.plan_start(space.listed())

    def forward(self, x: Tensor, space: TupleSpace, edge_attr: Tensor | None = None) -> Tensor:
        """x [N, C] and edge_attr [E, C] → [T, C]."""
        if space.k != self.k:
            raise ValueError(f"space must have k = {self.k}, not {space.k}")
        require_rows(x, space.graph.num_nodes, "x", "node")
        tables = [*self.from_nodes(x).chunk(self.k, 1), self.distances]
        if self.k == 2:
            edges = space.graph.num_edges
            tables.append(x.new_zeros(edges, x.size(1)) if edge_attr is None else edge_attr)
            require_rows(tables[-1], edges, "edge_attr", "edge")
        elif edge_attr is not None:
            raise ValueError(
                "with root='edge', the layers read edge_attr, and the encoder does not"
            )
        return reduce_over(torch.cat(tables), pair_terms.plan_start(space.listed()))


class _EdgeVectors(nn.Module):
    """What one sum adds to its messages: a linear map of the edges' features, or a constant."""

    def __init__(self, edge_dim: int | None, width: int) -> None:
        super().__init__()
        self.linear = Linear(edge_dim, width, bias=False) if edge_dim else None
        self.bias = nn.Parameter(torch.randn(width) / 2)

    def forward(self, edge_attr: Tensor | None, edges: int) -> Tensor:
        if (edge_attr is None) != (self.linear is None):
            raise ValueError("give edge_attr if, and only if, the layer was made with edge_dim")
        if self.linear is None or edge_attr is None:
            return self.bias.expand(edges, -1)
        require_rows(edge_attr, edges, "edge_attr", "edge")
        return self.linear(edge_attr) + self.bias


class PairConv(nn.Module):
    """h' = h + MLP[h + first sum + node terms ‖ other sums ‖ product]: [T, C] → [T, C].

    Args:
        terms: for the pair (u, v), some of

            within             Σ ReLU(h(u, w) + e) over the edges e = w → v
            across             Σ ReLU(h(w, v) + e) over the edges e = w → u
            within-pair        as within, and the message also reads h(w, v)
            across-pair        as across, and the message also reads h(u, w)
            diagonal, root     h(v, v), and h(u, u)
            row, subgraph      Σ_w h(u, w), and Σ_w h(v, w)
            column             c(v) = Σ_w h(w, v)
            column-neighbours  Σ ReLU(c(w) + e) over the edges e = w → v
            own-diagonal       h(u, u) again, for the pair (u, u) alone
            product            Σ_w MLP(h(u, w)) ⊙ MLP(h(w, v))

        edge_dim: the width of `edge_attr`, if there is one.

    A sum passes over the pairs that the space lacks. The terms that depend on one node go through
    an MLP on the nodes' rows. On a space that is rooted at edges, the only term is within.
    """

    def __init__(self, width: int, terms: Iterable[str] | str, edge_dim: int | None = None) -> None:
        super().__init__()
        self.width = width
        self.terms = chosen = Terms.of(terms)
        sums = chosen.sums
        self.from_edges = nn.ModuleDict({term: _EdgeVectors(edge_dim, width) for term in sums})
        self.from_pairs = nn.ModuleDict(
            {term: Linear(width, width, bias=False) for term in sums if term.endswith("-pair")}
        )
        self.from_nodes = nn.ModuleList(MLP(len(read) * width, width) for _, read in chosen.nodes)
        if chosen.product:
            self.left, self.right = MLP(width, width), MLP(width, width)
        self.mlp = MLP((max(len(chosen.local), 1) + chosen.product) * width, width, width)

    def plan(self, space: TupleSpace) -> None:
        """Makes the layer's plans now. Compiled code would make them again at each call."""
        plan_layer(space, self.terms)

    def forward(self, x: Tensor, space: TupleSpace, edge_attr: Tensor | None = None) -> Tensor:
        terms = self.terms
        terms.require(space.k)
        listed, tables = space.listed(), []
        require_rows(x, space.num_tuples, "x", "tuple")
        if x.shape[1:] != (self.width,):
            raise ValueError(f"x must have {self.width} channels, not shape {list(x.shape)}")
        edges = {
            term: vectors(edge_attr, space.graph.num_edges)
            for term, vectors in self.from_edges.items()
        }
        for term in terms.local:
            if term in self.from_pairs:
                joined = reduce_over(x, pair_terms.plan_edge_pairs(listed, term).transposed())
                edges[term] = edges[term] + self.from_pairs[term](joined)
            tables.append(edges[term])
        read = self._at_nodes(x, listed, edges)
        for mlp, (_, names) in zip(self.from_nodes, terms.nodes, strict=True):
            tables.append(mlp(torch.cat([read[name] for name in names], 1)))

        parts = [x]
        if tables:
            plan = pair_terms.plan_terms(listed, terms)
            sums = triple_sum(x, torch.cat(tables), plan, relu=True)
            parts = [sums.view(x.size(0), max(len(terms.local), 1) * x.size(1))]
        if terms.product:
            parts.append(tuple_matmul(self.left(x), self.right(x), space))
        return of_parts(self.mlp, parts, residual=x)

    def _at_nodes(
        self, x: Tensor, listed: TupleList, edges: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        read, sources = {}, self.terms.sources
        if "diagonal" in sources:
            read["diagonal"] = x.index_select(0, pair_terms.diagonal_rows(listed))
        if "row" in sources:
            read["row"] = reduce_over(x, listed.projection([0]))
        if "column" in sources or "column-neighbours" in sources:
            read["column"] = reduce_over(x, listed.projection([1]))
        if (vectors := edges.get("column-neighbours")) is not None:
            read["column-neighbours"] = aggregate(
                read["column"], listed.graph, edge_attr=vectors, activation="relu"
            )
        return read

    def extra_repr(self) -> str:
        return "+".join(self.terms.names)


def plan_layer(space: TupleSpace, terms: Terms) -> None:
    """Makes every plan that a `PairConv` with these terms reads."""
    terms.require(space.k)
    listed = space.listed()
    if terms.local or terms.nodes:
        pair_terms.plan_terms(listed, terms)
    for term in terms.local:
        if term.endswith("-pair"):
            pair_terms.plan_edge_pairs(listed, term)
    for source in terms.sources:
        if source == "diagonal":
            pair_terms.diagonal_rows(listed)
        else:
            listed.projection([int(source != "row")])
    if terms.product and not space.is_dense:
        listed.products()
