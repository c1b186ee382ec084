"""`PairConv` against its formulas on padded n × n matrices."""

import networkx as nx
import pytest
import torch
from torch.testing import assert_close

import gnnops
from gnnops.plans.pair_terms import FAMILIES, NAMES
from tests.graphs import random_batch
from tests.promises import values, with_gradients


def by_formulas(conv, terms, space, x, edge_attr):
    n, (u, v), (source, target) = space.graph.num_nodes, space.nodes().T, space.graph.edge_index
    blank = x.new_zeros(n, n, x.size(1))
    h, there = blank.index_put((u, v), x), blank.index_put((u, v), torch.ones_like(x))

    def edges(term):
        return conv.from_edges[term](edge_attr, len(source))

    def local(term):
        flip = (lambda m: m) if term.startswith("within") else (lambda m: m.transpose(0, 1))
        e = edges(term)
        if term.endswith("-pair"):
            e = e + conv.from_pairs[term](flip(h)[source, target])
        messages = (flip(h)[:, source] + e).relu() * flip(there)[:, source]
        return flip(blank.index_add(1, target, messages))[u, v]

    diagonal, row, column = h.diagonal().T, h.sum(1), h.sum(0)
    second = {"diagonal": diagonal, "subgraph": row, "column": column}
    if "column-neighbours" in terms:
        messages = (column[source] + edges("column-neighbours")).relu()
        second["column-neighbours"] = torch.zeros_like(column).index_add(0, target, messages)
    places = [
        ({"root": diagonal, "row": row}, lambda y: y[u]),
        (second, lambda y: y[v]),
        ({"own-diagonal": diagonal}, lambda y: y[u] * (u == v)[:, None]),
    ]
    parts = [local(term) for term in NAMES[:4] if term in terms] or [0]
    parts[0], mlps = parts[0] + x, iter(conv.from_nodes)
    for tables, placed in places:
        if read := [table for term, table in tables.items() if term in terms]:
            parts[0] = parts[0] + placed(next(mlps)(torch.cat(read, 1)))
    if "product" in terms:
        left, right = (blank.index_put((u, v), mlp(x)) for mlp in (conv.left, conv.right))
        parts.append(torch.einsum("uwc,wvc->uvc", left, right)[u, v])
    return x + conv.mlp(torch.cat(parts, 1))


@pytest.mark.parametrize("hops", [None, 2])
@pytest.mark.parametrize(
    "terms", [*[[name] for name in NAMES], NAMES, FAMILIES["sun"].terms], ids=str
)
def test_terms(terms, hops):
    space = gnnops.TupleSpace(random_batch([6, 1, 0, 5], 2).graph(), 2, hops)
    conv = gnnops.nn.PairConv(4, terms, edge_dim=3).double()
    inputs = {"x": values(space.num_tuples, 4), "e": values(space.graph.num_edges, 3)}
    found = with_gradients(lambda x, e: conv(x, space, e) + e.sum(), inputs)
    expected = with_gradients(lambda x, e: by_formulas(conv, terms, space, x, e) + e.sum(), inputs)
    assert_close(found, expected)


def test_the_first_state_has_nodes_distance_and_edge():
    graph = gnnops.data.load([nx.disjoint_union(nx.path_graph(8), nx.empty_graph(1))]).whole.graph
    space, encoder = gnnops.TupleSpace(graph, 2), gnnops.nn.PairEncoder(3).double()
    x, edges = values(9, 3), values(14, 3)
    first, second = encoder.from_nodes(x).chunk(2, 1)
    expected = space.lift(first, 0) + space.lift(second, 1) + space.lift_edges(edges)
    expected = expected + encoder.distances[space.distances()[:, 0].clamp(max=5) + 1]
    assert_close(encoder(x, space, edges), expected)


def test_bad_calls():
    graph = random_batch([4]).graph()
    pairs, rooted = gnnops.TupleSpace(graph, 2), gnnops.TupleSpace(graph, 3, 1, "edge")
    with pytest.raises(ValueError, match="terms must be some of within, across"):
        gnnops.nn.PairConv(2, ["inside"])
    conv = gnnops.nn.PairConv(2, "within+row")
    with pytest.raises(ValueError, match="the only term is within"):
        conv(torch.zeros(rooted.num_tuples, 2), rooted)
    with pytest.raises(ValueError, match="x must have 16 rows"):
        conv(torch.zeros(4, 2), pairs)
    with pytest.raises(ValueError, match="edge_dim"):
        conv(torch.zeros(16, 2), pairs, torch.zeros(12, 2))
