import itertools

import networkx as nx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._pytree import tree_leaves

import gnnops
from tests import references
from tests.graphs import Edges, random_batch, random_edges
from tests.promises import Case, Promises, assert_matches_reference, assert_same_bits, values

INF = float("inf")


def batch_of(size, k=2):
    if size == "large":
        return random_batch([67, 0, 9] if k == 2 else [12, 3])
    return random_batch([[], [2, 0, 3], [4, 1, 2, 2], [3, 5, 0, 1, 2]][size], degree=2)


def distances_of(edges):
    graph = nx.DiGraph(edges.index.T.tolist())
    graph.add_nodes_from(range(edges.targets))
    return dict(nx.all_pairs_shortest_path_length(graph))


def tuples_of(edges, k, hops=None, root="node"):
    ranges = itertools.pairwise(edges.ptr.tolist())
    found = [v for first, end in ranges for v in itertools.product(range(first, end), repeat=k)]
    if hops or root == "edge":
        d = distances_of(edges)
        found = [v for v in found if not hops or all(d[v[0]].get(w, INF) <= hops for w in v)]
        found = [v for v in found if root == "node" or d[v[0]].get(v[1]) == 1]
    return found


def tuple_graphs(edges, k, scope, limits):
    """For each position, the explicit edges between tuples, and the base edge behind each."""
    tuples = tuples_of(edges, k, *limits)
    row = {v: i for i, v in enumerate(tuples)}
    graph_of = torch.repeat_interleave(edges.ptr.diff()).tolist()
    into = [[] for _ in graph_of]
    for e, (u, v) in enumerate(edges.index.T.tolist()):
        into[v].append((u, e))
    if scope != "local":
        into = [
            [
                (w, 0)
                for w, other in enumerate(graph_of)
                if other == own and (scope == "all" or w not in dict(near))
            ]
            for own, near in zip(graph_of, into, strict=True)
        ]
    for j in range(k):
        changed = [((*v[:j], w, *v[j + 1 :]), v, e) for v in tuples for w, e in into[v[j]]]
        found = [(row[other], row[v], e) for other, v, e in changed if other in row]
        yield torch.tensor(found, dtype=torch.long).view(-1, 3).T


def aggregate_case(
    edges, width, k=2, scope="local", weight=False, attr=False, limits=(), **options
):
    count, rows = edges.index.size(1), len(tuples_of(edges, k, *limits))
    inputs = {"x": values(rows, width)}
    if weight:
        inputs["edge_weight"] = values(count)
    if attr:
        inputs["edge_attr"] = values(count, width)

    def reference(x, edge_weight=None, edge_attr=None):
        sums = [x] if options.get("include_self") else []
        for source, target, edge in tuple_graphs(edges, k, scope, limits):
            messages = x[source]
            if attr:
                multiply = options.get("combine") == "mul"
                messages = messages * edge_attr[edge] if multiply else messages + edge_attr[edge]
            messages = messages.relu() if options.get("activation") else messages
            messages = messages * edge_weight[edge, None] if weight else messages
            total = torch.zeros_like(x).index_add(0, target, messages)
            counts = target.bincount(minlength=rows).clamp(min=1)[:, None]
            sums.append(total / counts if options.get("reduce") == "mean" else total)
        return torch.stack(sums, 1)

    return Case(
        lambda space, **inputs: gnnops.tuple_aggregate(
            space=space, scope=scope, **inputs, **options
        ),
        reference,
        gnnops.TupleSpace(edges.graph(), k, *limits),
        inputs,
    )


class TestTupleAggregate(Promises):
    variants = {
        "local": {},
        "local-3-mean": {"k": 3, "reduce": "mean", "include_self": True},
        "gine": {"attr": True, "activation": "relu", "include_self": True},
        "product-3": {"k": 3, "attr": True, "weight": True, "combine": "mul", "reduce": "mean"},
        "nonlocal": {"scope": "nonlocal", "include_self": True},
        "nonlocal-3-mean": {"k": 3, "scope": "nonlocal", "reduce": "mean"},
        "all-mean": {"scope": "all", "reduce": "mean"},
    }
    traced = ["nonlocal", "product-3"]

    def case(self, size, width, **variant):
        return aggregate_case(batch_of(size, variant.get("k", 2)), width, **variant)


@pytest.mark.kernel
@given(
    sizes=st.lists(st.integers(0, 4), max_size=3),
    k=st.integers(1, 4),
    scope=st.sampled_from(["local", "nonlocal", "all"]),
    reduce=st.sampled_from(["sum", "mean"]),
)
def test_any_order(device, sizes, **options):
    assert_matches_reference(aggregate_case(random_batch(sizes), 2, **options), device)


def non_local(row, neighbours, device, dtype=torch.float32):
    """Node 0's non-local sum along `row`, and the gradient that the same values would send back."""
    row = row + [0] * 12 * (len(neighbours) < len(row))  # sparse, so that they are subtracted
    n = len(row)
    index = torch.tensor([[w, 0] for w in neighbours] + [[0, w] for w in neighbours], device=device)
    space = gnnops.TupleSpace(gnnops.Graph(index.T, n), 2)
    x = torch.tensor(row, dtype=dtype, device=device).repeat(n).requires_grad_()
    out = gnnops.tuple_aggregate(x, space, "nonlocal")[:, 1]
    return out[0].item(), torch.autograd.grad(out, x, x.detach())[0][0].item()


@pytest.mark.kernel
def test_neighbours_leave_no_trace_in_a_non_local_sum(device):
    for dtype in (torch.float32, torch.float64):
        for large in (1e8, 1e30, INF, float("nan")):
            assert non_local([1, large, 2, 0.25], [1, 1], device, dtype) == (3.25, 3.25)
    assert non_local([1, 3e38, 3e38, 2], [1, 2], device) == (3, 3)
    assert non_local([1, INF, -INF], [1], device) == (-INF, -INF)
    assert non_local([0.1, 0.7, 1e-9], [0, 1, 2], device) == (0, 0)


@pytest.mark.triton
class TestTupleMatmul(Promises):
    def case(self, size, width):
        edges = random_batch([67, 0, 5]) if size == "large" else batch_of(size)
        sizes = edges.ptr.diff().tolist()
        counts = [n * n for n in sizes]

        def reference(a, b):
            blocks = zip(sizes, a.split(counts), b.split(counts), strict=True)
            products = (
                (left.view(n, n, 1, width) * right.view(1, n, n, width)).sum(1).flatten(0, 1)
                for n, left, right in blocks
            )
            return torch.cat([(a + b)[:0], *products])

        return Case(
            lambda space, a, b: gnnops.tuple_matmul(a, b, space),
            reference,
            gnnops.TupleSpace(edges.graph(), 2),
            {"a": values(sum(counts), width), "b": values(sum(counts), width)},
        )


class TestProjection(Promises):
    variants = {
        "lift-node": {"positions": (1,)},
        "lift-pair": {"positions": (0, 2)},
        "pool-pair": {"positions": (1, 2), "reduce": "sum"},
        "pool-graph": {"positions": (), "reduce": "mean"},
    }
    traced = ["lift-pair", "pool-graph"]

    def case(self, size, width, positions, reduce=None):
        edges = batch_of(size, 3)
        short = {v: i for i, v in enumerate(tuples_of(edges, len(positions)))}
        count = len(short) if positions else len(edges.ptr) - 1
        index = torch.repeat_interleave(edges.ptr.diff() ** 3)
        if positions:
            rows = [short[tuple(v[j] for j in positions)] for v in tuples_of(edges, 3)]
            index = torch.tensor(rows, dtype=torch.long)
        space = gnnops.TupleSpace(edges.graph(), 3)
        if reduce is None:
            inputs = {"x": values(count, width)}
            return Case(
                lambda space, x: space.lift(x, positions), lambda x: x[index], space, inputs
            )
        return Case(
            lambda space, x: space.pool(x, positions, reduce),
            lambda x: references.reduce_groups(x, index, count, reduce),
            space,
            {"x": values(len(index), width)},
        )


@pytest.mark.parametrize("k", [1, 2, 3])
def test_nodes_diagonal_and_atomic_types(k, device):
    edges = batch_of(3)
    tuples, space = tuples_of(edges, k), gnnops.TupleSpace(edges.graph(device), k)
    assert list(map(tuple, space.nodes().tolist())) == tuples

    on_diagonal = torch.tensor([len(set(v)) == 1 for v in tuples], device=device)
    x = torch.randn(len(tuples), 2, device=device)
    assert_same_bits(space.diagonal(x), x[on_diagonal])
    assert_same_bits(space.lift_diagonal(space.diagonal(x)), x * on_diagonal[:, None])

    node_label, edge_label = torch.randint(2, (edges.targets,)), edges.index.sum(0) % 2
    labels = dict(zip(map(tuple, edges.index.T.tolist()), edge_label.tolist(), strict=True))
    expected = [
        str([node_label[list(v)].tolist(), [(a == b, labels.get((a, b))) for a in v for b in v]])
        for v in tuples
    ]
    found = list(
        map(str, space.atomic_types(node_label.to(device), edge_label.to(device)).tolist())
    )
    assert len(set(zip(found, expected, strict=True))) == len(set(found)) == len(set(expected))


@pytest.mark.parametrize(("k", "i", "j"), [(2, 0, 1), (2, 1, 0), (3, 2, 0), (3, 1, 2)])
def test_lift_edges(k, i, j, device):
    edges = batch_of(3)
    x, (source, target) = values(edges.index.size(1), 2), edges.index
    expected = [x[(source == v[i]) & (target == v[j])].sum(0) for v in tuples_of(edges, k)]
    found = gnnops.TupleSpace(edges.graph(device), k).lift_edges(x.to(device), (i, j))
    assert_same_bits(found.cpu(), torch.stack(expected))


def test_the_space_holds_nothing_for_each_tuple():
    space = gnnops.TupleSpace(random_edges(500, 500, 2000).graph(), 3)
    assert space.num_tuples == 500**3
    assert sum(tensor.nbytes for tensor in tree_leaves(space)) < 64 * (500 + 2000)


def test_too_many_tuples_are_refused():
    graph = Edges(torch.empty(2, 0).long(), 100_003, 100_003, torch.tensor([0, 3, 100_003])).graph()
    with pytest.raises(MemoryError, match=r"graph 1 has 100000 nodes.* would need 3\.6 PiB"):
        gnnops.TupleSpace(graph, 3)


def test_bad_arguments():
    graph, x = batch_of(1).graph(), torch.ones(13, 2)
    space = gnnops.TupleSpace(graph, 2)
    crossing = gnnops.Graph(torch.tensor([[0], [1]]), (2, 2), torch.tensor([0, 1, 2]))
    for call, message in [
        (lambda: gnnops.TupleSpace(graph, 0), "k must be"),
        (lambda: gnnops.TupleSpace(random_edges(3, 4, 5).graph(), 2), "bipartite"),
        (lambda: gnnops.TupleSpace(crossing, 2), "different graphs"),
        (lambda: gnnops.tuple_aggregate(x, space, "near"), "scope must be"),
        (lambda: gnnops.tuple_aggregate(x, space, reduce="max"), "reduce must be"),
        (lambda: gnnops.tuple_aggregate(x, space, "all", activation="relu"), "scope='local'"),
        (lambda: gnnops.tuple_matmul(x, x, space.lower(1)), "k = 2"),
        (lambda: space.pool(x, (1, 0)), "positions must rise"),
        (lambda: space.diagonal(x[1:]), "x must have 13 rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
