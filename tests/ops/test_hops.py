"""Ops on hop-limited spaces, against their definitions on lists of tuples."""

import itertools

import networkx as nx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import gnnops
from tests.graphs import random_batch
from tests.ops.test_tuples import aggregate_case, batch_of, distances_of, tuples_of
from tests.promises import Case, Promises, assert_matches_reference, values

SIZES = st.lists(st.integers(0, 6), max_size=3)
SPACES = st.sampled_from([(2, 1), (2, 2), (3, 1), (3, 2), (3, 2, "edge"), (3, None, "edge")])


def graph_of(*graphs):
    return gnnops.data.load(list(graphs)).whole.graph


class TestAggregate(Promises):
    variants = {
        "local": {},
        "gine": {"attr": True, "activation": "relu", "include_self": True},
        "product-3": {"k": 3, "attr": True, "weight": True, "combine": "mul", "reduce": "mean"},
        "weighted": {"weight": True, "activation": "relu", "include_self": True},
        "nonlocal-mean": {"scope": "nonlocal", "include_self": True, "reduce": "mean"},
    }
    traced = ["product-3"]

    def case(self, size, width, **variant):
        own = "include_self" in variant
        case = aggregate_case(batch_of(size, variant.get("k", 2)), width, limits=[2], **variant)
        case.structure.planned(variant.get("scope", "local") + " with self" * own)
        return case


def matmul_case(edges, width, hops):
    row = {pair: number for number, pair in enumerate(tuples_of(edges, 2, hops))}
    found = [
        (t, row[u, w], row[w, v])
        for (u, v), t in row.items()
        for w in range(edges.targets)
        if (u, w) in row and (w, v) in row
    ]
    t, i, j = torch.tensor(found, dtype=torch.long).view(-1, 3).T
    return Case(
        lambda space, **inputs: gnnops.tuple_matmul(space=space, **inputs),
        lambda a, b: torch.zeros_like(a).index_add(0, t, a[i] * b[j]),
        gnnops.TupleSpace(edges.graph(), 2, hops),
        {"a": values(len(row), width), "b": values(len(row), width)},
    )


class TestMatmul(Promises):
    def case(self, size, width):
        case = matmul_case(batch_of(size), width, 2)
        case.structure.planned("product")
        return case


@pytest.mark.kernel
@given(
    sizes=SIZES,
    space=SPACES,
    scope=st.sampled_from(["local", "nonlocal", "all"]),
    reduce=st.sampled_from(["sum", "mean"]),
    include_self=st.booleans(),
)
def test_any_sum(device, sizes, space, **options):
    case = aggregate_case(random_batch(sizes, 1), 2, space[0], limits=space[1:], **options)
    assert_matches_reference(case, device)


@given(sizes=SIZES, limits=SPACES | st.sampled_from([(2,), (3,), (4,)]))
def test_tuples_distances_and_transposes(sizes, limits):
    edges = random_batch(sizes[:2], 1)
    space, tuples = gnnops.TupleSpace(edges.graph(), *limits), tuples_of(edges, *limits)
    assert list(map(tuple, space.nodes().tolist())) == tuples
    assert space.ptr.tolist() == [sum(v[0] < end for v in tuples) for end in edges.ptr.tolist()]
    d, row = distances_of(edges), {v: number for number, v in enumerate(tuples)}
    assert space.distances().tolist() == [[d[v[0]].get(w, -1) for w in v[1:]] for v in tuples]
    everything = tuples_of(edges, space.k)
    columns = torch.tensor(everything, dtype=torch.long).view(-1, space.k).T
    assert space.rows_of(*columns).tolist() == [row.get(v, -1) for v in everything]
    numbers = torch.arange(1.0, len(tuples) + 1)
    assert space.transpose(numbers).tolist() == [row.get((v, u, *w), -1) + 1 for u, v, *w in tuples]


@given(sizes=SIZES, limits=SPACES, reduce=st.sampled_from(["sum", "mean"]))
def test_lift_and_pool(sizes, limits, reduce):
    edges = random_batch(sizes, 1)
    space, tuples = gnnops.TupleSpace(edges.graph(), *limits), tuples_of(edges, *limits)
    graphs = edges.graph().batch.tolist()
    for order in range(space.k):
        short = tuples_of(edges, order, limits[1] if order == 2 else None)
        for positions in itertools.combinations(range(space.k), order):
            matrix = torch.zeros(len(tuples), len(short), dtype=torch.float64)
            for number, v in enumerate(tuples):
                if (part := tuple(v[j] for j in positions)) in short:
                    matrix[number, short.index(part) if order else graphs[v[0]]] = 1
            x, y = values(len(short), 2), values(len(tuples), 2)
            assert_close(space.lift(x, positions), matrix @ x)
            share = matrix / matrix.sum(0).clamp(min=1) if reduce == "mean" else matrix
            assert_close(space.pool(y, positions, reduce), share.T @ y)


@pytest.mark.parametrize("k", [2, 3])
def test_from_the_diameter_on_every_op_is_the_dense_one(k):
    graph = graph_of(nx.path_graph(4), nx.empty_graph(1), nx.petersen_graph())
    dense = gnnops.TupleSpace(graph, k)
    x, y, nodes, edges = (
        values(rows, 3) for rows in (*[dense.num_tuples] * 2, graph.num_nodes, graph.num_edges)
    )

    def results(space):
        found = [space.distances(), space.atomic_types(), space.ptr, space.transpose(x, 0, k - 1)]
        found += [
            space.diagonal(x),
            space.lift_diagonal(nodes),
            space.lift_edges(edges, (k - 1, 0)),
        ]
        found += [space.lift(nodes, 1), space.pool(x), space.pool(x, range(1, k), "mean")]
        found += [gnnops.tuple_aggregate(x, space, edge_attr=edges, activation="relu")]
        for scope in ("local", "nonlocal", "all"):
            found.append(gnnops.tuple_aggregate(x, space, scope, "mean"))
        return [*found, gnnops.tuple_matmul(x, y, space)] if k == 2 else found

    for hops in (3, 10**12):
        assert_close(results(gnnops.TupleSpace(graph, k, hops)), results(dense))


def test_edges_whose_reverse_is_out_of_reach():
    space = gnnops.TupleSpace(gnnops.Graph(torch.tensor([[0, 1, 2], [1, 2, 1]]), 3), 2, 1)
    assert space.nodes().tolist() == [[0, 0], [0, 1], [1, 1], [1, 2], [2, 1], [2, 2]]
    lifted = space.lift_edges(torch.tensor([float("nan"), 2, 3]), (1, 0))
    assert lifted.tolist() == [0, 0, 0, 3, 2, 0]
    space = gnnops.TupleSpace(gnnops.Graph(torch.tensor([[0, 1], [1, 2]]), 3), 3, 2)
    expected = [float(w + 1 == v) for _, v, w in space.nodes().tolist()]
    assert space.lift_edges(torch.ones(2), (2, 1)).tolist() == expected


def test_plans_that_cannot_be_held_are_refused():
    space = gnnops.TupleSpace(graph_of(nx.star_graph(1300)), 2, 2)
    with pytest.raises(MemoryError, match="2,202,073,901 terms of non-local sums"):
        gnnops.tuple_aggregate(torch.ones(space.num_tuples), space, "nonlocal")
    with pytest.raises(MemoryError, match="2,500,000,000"):
        gnnops.TupleSpace(graph_of(nx.empty_graph(50_000)), 2).distances()


def test_compiled_code_makes_the_plans_that_are_missing():
    def both(x, space):
        product = gnnops.tuple_matmul(x, space.transpose(x), space)
        return space.pool(gnnops.tuple_aggregate(product, space), 0)

    graph = graph_of(nx.cycle_graph(7), nx.path_graph(3))
    space, results = gnnops.TupleSpace(graph, 2, 2), []
    x = values(space.num_tuples, 3).requires_grad_()
    for function in (torch.compile(both, backend="aot_eager", fullgraph=True), both):
        out = function(x, space)
        results.append((out, torch.autograd.grad(out.square().sum(), x)))
    assert_close(*results)


def test_a_plan_made_in_inference_mode_serves_training():
    space = gnnops.TupleSpace(graph_of(nx.cycle_graph(7)), 2, 2)
    x = torch.ones(35, 1, requires_grad=True)
    with torch.inference_mode():
        gnnops.tuple_aggregate(x, space)
    compiled = torch.compile(gnnops.tuple_aggregate, backend="aot_eager")
    assert torch.autograd.grad(compiled(x, space).sum(), x)[0].sum() == 7 * 16


@pytest.mark.parametrize(
    ("k", "hops", "leaves", "message"),
    [
        (2, 3, 10**6, r"about 1,000,002,000,001 2-tuples at hops=3.*largest hops that fits is 1"),
        (3, 2, 3000, r"has 27,027,009,001 3-tuples at hops=2.*largest hops that fits is 1"),
        (3, 1, 10**6, r"has 1,000,006,000,001 3-tuples at hops=1.*not even hops=1 fits"),
    ],
)
def test_a_hub_is_refused(k, hops, leaves, message):
    spokes = torch.stack([torch.full((leaves,), 2), torch.arange(3, leaves + 3)])
    index, ptr = torch.cat([spokes, spokes.flip(0)], 1), torch.tensor([0, 2, leaves + 3])
    with pytest.raises(MemoryError, match=f"graph 1, with {leaves + 1:,} nodes, .*{message}"):
        gnnops.TupleSpace(gnnops.Graph(index, leaves + 3, ptr), k, hops)


@pytest.mark.parametrize(
    "arguments", [(2, 0), (2, 1.5), (2, True), (1, 1), (4, 1), (2, 1, "edge"), (3, 1, "edges")]
)
def test_limits_that_mean_nothing_are_refused(arguments):
    with pytest.raises(ValueError, match=r"hops|root"):
        gnnops.TupleSpace(graph_of(nx.path_graph(3)), *arguments)
