import networkx as nx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import gnnops
from tests.graphs import random_batch
from tests.promises import Case, Promises, values

NAN = float("nan")


def pair_rows(column, edges, by_edge):
    """Kruskal's algorithm on sets: the rows of each node's and each cell's pair, and the flags.

    `column` lists the values of the nodes, then of the edges. Row -1 stands for NaN.
    """
    nodes, ends = edges.targets, edges.index.T.tolist()
    dim0, essential = [[-1, -1]] * nodes, [False] * nodes
    cells = len(ends) if by_edge else nodes
    dim1, cycles = [[-1, -1]] * cells, [0] * cells

    def age(row):
        return column[row], row

    for start, stop in zip(edges.ptr.tolist(), edges.ptr[1:].tolist(), strict=False):
        listed = [e for e, (u, _) in enumerate(ends) if start <= u < stop]
        kept = {frozenset(ends[e]): e for e in reversed(listed) if ends[e][0] != ends[e][1]}
        rows = [*range(start, stop), *(nodes + e for e in kept.values() if by_edge)]
        if not rows or any(column[row] != column[row] for row in rows):
            continue
        enters = {e: max(ends[e] + [nodes + e] * by_edge, key=age) for e in kept.values()}
        order = sorted(enters, key=lambda e: (column[enters[e]], e if by_edge else enters[e]))
        members = {v: {v} for v in range(start, stop)}
        top = max([*members, *(enters[e] for e in order[-1:])], key=age)
        for v in members:
            dim0[v], essential[v] = [v, top], True
        for cell in listed if by_edge else members:
            dim1[cell] = [top if by_edge else cell, top]
        for e in order:
            a, b = sorted((members[v] for v in ends[e]), key=lambda part: min(map(age, part)))
            cell = e if by_edge else enters[e]
            dim1[cell] = [enters[e], top]
            if a is b:
                cycles[cell] += 1
                continue
            younger = min(b, key=age)
            dim0[younger], essential[younger] = [younger, enters[e]], False
            a |= b
            members.update(dict.fromkeys(b, a))
    return dim0, essential, dim1, cycles


def reference(edges, f, edge_values=None, superlevel=False, share_ties=False):
    table = f if edge_values is None else torch.cat([f, edge_values])
    width, cells = f.size(1), len(f if edge_values is None else edge_values)
    keys = (-table if superlevel else table).T.tolist()
    found = [pair_rows(column, edges, edge_values is not None) for column in keys]
    shapes = (len(f), 2), (len(f),), (cells, 2), (cells,)
    dim0, essential, dim1, cycles = (
        torch.tensor([one[i] for one in found], dtype=torch.long).view(width, *shape).movedim(0, 1)
        for i, shape in enumerate(shapes)
    )
    table = torch.cat([table, table.new_full((1, width), NAN)])
    dim0, dim1 = (table[rows, torch.arange(width)[:, None]] for rows in (dim0, dim1))
    if share_ties and dim0.numel():
        graph = torch.repeat_interleave(edges.ptr.diff())[:, None].expand_as(f)
        labels = torch.stack([graph, torch.arange(width).expand_as(f), f.nan_to_num(99)], 2)
        tie = labels.detach().flatten(0, 1).unique(dim=0, return_inverse=True)[1]
        sums = dim0.new_zeros(f.numel(), 2).index_add(0, tie, dim0.flatten(0, 1))
        dim0 = (sums[tie] / tie.bincount()[tie, None]).view_as(dim0)
    return gnnops.Pairs(dim0, essential.bool(), dim1, cycles.int())


def floats(pairs):
    return pairs.dim0, pairs.dim1


class TestPersistence(Promises):
    variants = {
        "nodes": {},
        "edges": {"by_edge": True, "superlevel": True},
        "shared": {"share_ties": True},
    }
    traced = ["edges", "shared"]
    test_over_two_billion_elements = None  # it refuses so many values

    def case(self, size, width, by_edge=False, **options):
        sizes = {0: [], 1: [3, 4], 2: [5, 1, 3], 3: [6, 0, 3, 2], "large": [30, 410, 0, 9]}[size]
        edges = random_batch(sizes, degree=2)
        width = width // 4 if size == "large" else width
        inputs = {"f": values(edges.targets, width)}
        if by_edge:
            inputs["edge_values"] = values(edges.index.size(1), width)
        return Case(
            lambda graph, **given: floats(gnnops.persistence(graph=graph, **given, **options)),
            lambda **given: floats(reference(edges, **given, **options)),
            edges.graph(),
            inputs,
        )


@pytest.mark.kernel
@given(
    st.lists(st.integers(0, 40), max_size=3),
    st.sampled_from([1, 3, 1000]),
    st.booleans(),
    st.booleans(),
    st.booleans(),
)
def test_every_result_matches_the_reference(device, sizes, levels, by_edge, superlevel, share_ties):
    edges = random_batch(sizes, degree=2)
    f, weights = (torch.randint(levels, (n, 2)).float() for n in (sum(sizes), 2 * sum(sizes)))
    options = {"superlevel": superlevel, "share_ties": share_ties}
    expected = reference(edges, f, edge_values=weights if by_edge else None, **options)
    options["edge_values"] = weights.to(device) if by_edge else None
    found = gnnops.persistence(f.to(device), edges.graph(device), **options)
    assert_close(found, expected, check_device=False)


def lasting(points):
    return sorted(map(tuple, points[points[:, 0] != points[:, 1]].tolist()))


@pytest.mark.kernel
@pytest.mark.parametrize("by_edge", [False, True])
def test_diagrams_equal_gudhis(by_edge, device):
    graph = nx.gnm_random_graph(900, 1300, seed=0)
    index, f = torch.tensor(list(graph.edges)).T, torch.randn(900, 1).double()
    weights = torch.randn(1300, 1).double() if by_edge else None
    entering = f[index, 0].amax(0).clamp(min=weights[:, 0] if by_edge else -9)
    tree = pytest.importorskip("gudhi").SimplexTree()
    tree.insert_batch(torch.arange(900)[None].numpy(), f[:, 0].numpy())
    tree.insert_batch(index.numpy(), entering.numpy())
    tree.compute_persistence(persistence_dim_max=True)
    weights = weights.to(device) if by_edge else None
    pairs = gnnops.persistence(f.to(device), index.to(device), edge_values=weights)
    for dimension in (0, 1):
        expected = torch.from_numpy(tree.persistence_intervals_in_dimension(dimension))
        top = max(f.max(), entering.max())
        assert lasting(pairs.diagram(dimension)) == lasting(expected.clamp(max=top))
    assert pairs.essential.sum() == nx.number_connected_components(graph)


@pytest.mark.kernel
@pytest.mark.parametrize("index", [[[0, 1], [1, 2]], [[1, 0, 2, 1, 1, 2], [0, 1, 1, 2, 2, 2]]])
def test_the_younger_component_ends_however_edges_are_listed(index, device):
    f = torch.tensor([[0.0], [2], [1]], device=device)
    pairs = gnnops.persistence(f, torch.tensor(index, device=device))
    assert pairs.dim0[:, 0].tolist() == [[0, 2], [2, 2], [1, 2]]
    assert pairs.essential[:, 0].tolist() == [True, False, False]
    assert not pairs.cycles.any()


@pytest.mark.kernel
def test_nan_stays_in_its_graph_and_filtration(device):
    edges, f = random_batch([500, 7]), torch.randn(507, 2)
    f[:500:3, 1] = NAN
    pairs = gnnops.persistence(f.to(device), edges.graph(device), share_ties=True)
    assert_close(pairs, reference(edges, f, share_ties=True), equal_nan=True, check_device=False)
    assert pairs.dim0[:500, 1].isnan().all() and pairs.dim0[500:].isfinite().all()


@pytest.mark.kernel
def test_values_within_rounding_are_tied(device):
    path = torch.tensor([[0, 1], [1, 2]], device=device)
    f = torch.tensor([[1.0], [3], [1 + 2e-7]], device=device)
    extended = torch.cat([f, f.new_full((1, 1), 5)])
    deaths = [
        gnnops.persistence(extended, path, share_ties=True, tolerance=tolerance).dim0[:, 0, 1]
        for tolerance in (None, 0.0)
    ]
    assert [one.tolist() for one in deaths] == [[4, 3, 4, 5], [5, 3, 3, 5]]


@pytest.mark.kernel
def test_dense_values_do_not_chain_into_one_tie(device):
    f = torch.linspace(0, 1, 3000, device=device)[:, None]
    none = torch.empty(2, 0, dtype=torch.long, device=device)
    births = gnnops.persistence(f, none, share_ties=True, tolerance=1e-3).dim0[:, :, 0]
    assert (births - f).abs().max() < 5e-3


@pytest.mark.kernel
def test_a_long_path_of_equal_values(device):
    nodes = torch.arange(20_000, device=device)
    f = torch.ones(len(nodes), 1, device=device)
    pairs = gnnops.persistence(f, torch.stack([nodes[1:], nodes[:-1]]), share_ties=True)
    assert pairs.essential.nonzero().tolist() == [[0, 0]] and pairs.dim0.eq(1).all()


def test_bad_input():
    index = torch.tensor([[0], [1]])
    with pytest.raises(ValueError, match=r"f must have shape \[nodes, filtrations\]"):
        gnnops.persistence(torch.zeros(2), index)
    with pytest.raises(ValueError, match="bipartite"):
        gnnops.persistence(torch.zeros(2, 1), gnnops.Graph(index, (3, 2)))
    with pytest.raises(ValueError, match="tolerance"):
        gnnops.persistence(torch.zeros(2, 1), index, tolerance=NAN)
    with pytest.raises(ValueError, match="fewer filtrations"):
        gnnops.persistence(torch.zeros(1, 1).expand(2, 2**30), index)
    with pytest.raises(ValueError, match="dimension"):
        gnnops.persistence(torch.zeros(2, 1), index).diagram(2)
