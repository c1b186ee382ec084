import os
import random
import subprocess
import sys
from itertools import combinations

import networkx as nx
import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import gnnops
from gnnops import wl
from gnnops._backends import native
from gnnops.wl.labelled import Labelled
from gnnops.wl.methods import parse
from tests.models.suite import renumbered, shrikhande_and_rook
from tests.templates import with_labels
from tests.wl import reference

METHODS = ["wl", "2-wl", "3-wl", "2-fwl", "3-fwl", "delta-2-wl", "delta-2-lwl", "delta-2-lwl+"]
METHODS += ["delta-3-lwl+", "s3", "s4", "n1", "n2", "m1", "m2", "m1-graph", "drop1", "drop2"]
METHODS += ["graphsnn", "id-gnn"]


def cycles(*sizes):
    return nx.disjoint_union_all(map(nx.cycle_graph, sizes))


def partition(colours):
    names = {}
    return [names.setdefault(colour, len(names)) for colour in colours]


PLAIN = [cycles(6), cycles(3, 3), nx.circular_ladder_graph(3), nx.complete_bipartite_graph(3, 3)]
PLAIN += [nx.empty_graph(1), nx.path_graph(5), nx.disjoint_union(nx.path_graph(2), cycles(3))]
LABELLED = [with_labels(graph.copy(), random.Random(i)) for i, graph in enumerate(PLAIN[:4] * 2)]


@pytest.mark.parametrize("graphs", [PLAIN, LABELLED], ids=["plain", "labelled"])
@pytest.mark.parametrize("method", METHODS)
def test_colours_equal_the_definition(method, graphs):
    expected = reference.histograms(graphs, method)
    assert wl.classes(graphs, method) == partition(reference.bag(one.values()) for one in expected)
    colours, theirs = (
        wl.refine(graphs, method).colours[-1],
        [c for one in expected for c in one.values()],
    )
    assert sorted(np.bincount(partition(theirs))) == sorted(colours.bincount().tolist())
    if not method.startswith(("m", "drop")):  # there the reference lists units in another order
        assert partition(colours.tolist()) == partition(theirs)


@pytest.mark.parametrize("method", METHODS)
def test_a_renumbered_copy_is_never_told_apart(method):
    graphs = [
        with_labels(nx.gnp_random_graph(n, 0.4, seed=n), random.Random(n)) for n in (0, 1, 7, 8)
    ]
    copies = list(map(renumbered, graphs))
    assert wl.classes(graphs + copies, method) == [0, 1, 2, 3] * 2
    assert wl.graph_hashes(graphs, method) == [wl.graph_hash(copy, method) for copy in copies]
    assert len(set(wl.graph_hashes(graphs, method))) == 4


@pytest.mark.parametrize("method", ["wl", "3-wl", "2-fwl", "3-fwl", "delta-2-lwl+", "m1"])
def test_colliding_hashes_merge_no_colours(method):
    found = []
    for mode in (native.Mode(True), native.Mode(True, 1)):
        state = parse(method)(Labelled.of(LABELLED), mode)
        while state.advance():
            pass
        found.append((partition(state.colours.tolist()), partition(state.graph_colours().tolist())))
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("pair", "can", "cannot"),
    [
        # S_k counts k-cycles and k-cliques, but not (k + 1)-cycles or, here, (k + 1)-cliques.
        ((cycles(3, 3), cycles(6)), "s3 n1 m1 graphsnn 3-wl", "wl 2-wl s2"),
        ((cycles(4, 4), cycles(8)), "s4 n2", "s3 n1 graphsnn"),
        ((cycles(5, 5), cycles(10)), "s5 n2", "s4"),
        # N_k counts any clique and (2k + 1)-cycles, but not (2k + 2)-cycles.
        ((cycles(6, 6), cycles(12)), "n3", "n2"),
        # M_k counts (k + 2)-cliques but not (k + 3)-cliques: only the rook's graph has 4-cliques.
        (shrikhande_and_rook(), "m2 s4 n1 graphsnn 3-fwl", "m1 s3 2-fwl 3-wl id-gnn drop1"),
    ],
)
def test_what_each_method_counts(pair, can, cannot):
    assert [m for m in f"{can} {cannot}".split() if wl.distinguishes(*pair, m)] == can.split()


def test_marking_counts_cycles_in_as_many_rounds():
    for k in (2, 3):
        pair = [cycles(k + 1, k + 1), cycles(2 * k + 2)]
        assert wl.classes(pair, f"m{k}", rounds=k + 1) == [0, 1]


def test_marking_is_stronger_than_dropping():
    """As in Papp and Wattenhofer's theorem: for a node, at the same number of rounds."""
    edges = [
        "04 14 24 05 15 35 06 26 36 17 27 47 57 67",
        "03 14 24 15 25 45 06 16 36 07 37 47 57 67",
    ]
    pair = [nx.empty_graph(8) for _ in edges]
    for graph, text in zip(pair, edges, strict=True):
        graph.add_edges_from(tuple(map(int, edge)) for edge in text.split())
    marked, dropped = (wl.refine(pair, method, 2).colours[2] for method in ("m1", "drop1"))
    assert marked[7] != marked[15]
    assert dropped[7] == dropped[15]
    assert len(set(zip(marked.tolist(), dropped.tolist(), strict=True))) == len(marked.unique())


def test_csl():
    data = gnnops.data.generators.csl(copies=2)
    assert [len(set(wl.classes(data, method))) for method in ("wl", "2-fwl")] == [1, 10]


def test_direction():
    out, into = nx.DiGraph([(0, 1), (0, 2)]), nx.DiGraph([(1, 0), (2, 0)])
    assert wl.distinguishes(out, into)
    with pytest.raises(ValueError, match="without its reverse"):
        wl.distinguishes(out, into, "2-fwl")
    with pytest.raises(ValueError, match="no self loops"):
        wl.classes(nx.Graph([(0, 0)]), "s3")


def test_labels_of_any_kind():
    labels = [0.0, -0.0, 0, "0", (0, "a"), frozenset("ab"), frozenset("ba"), None]
    graphs = [nx.Graph([(0, 1, {"label": label})]) for label in labels]
    assert wl.classes(graphs) == partition(wl.graph_hashes(graphs)) == [0, 0, 0, 1, 2, 3, 3, 4]
    assert [wl.distinguishes(g, h) for g, h in combinations(graphs[2:4] + graphs[-1:], 2)] == [
        True
    ] * 3


def test_one_hot_features_are_labels():
    index = torch.tensor([[0, 1], [1, 0]])
    items = [Data(torch.eye(3)[rows], index) for rows in ([0, 1], [1, 0], [0, 2])]
    assert wl.classes(items) == [0, 0, 1]
    other = Data(torch.full((2, 3), 2.5), index)
    assert wl.graph_hashes([*items, other])[:3] == wl.graph_hashes(items)


def test_rounds_and_histograms():
    found = wl.refine([nx.path_graph(5), nx.path_graph(3)])
    assert [len(colours.unique()) for colours in found.colours][:3] == [1, 2, 4]
    assert found.histogram(1).to_dense().tolist() == [[2, 3], [2, 1]]
    assert len(wl.refine(nx.path_graph(2), rounds=4).colours) == 5


def test_hash_is_the_same_in_another_process():
    code = "import gnnops, networkx; g = networkx.Graph([(0, 1, {'label': frozenset('abc')})])"
    scope = {}
    exec(code, scope)
    command = [sys.executable, "-c", f"{code}; print(gnnops.wl.graph_hash(g))"]
    printed = subprocess.check_output(command, text=True, env=os.environ | {"PYTHONHASHSEED": "7"})
    assert printed.strip() == wl.graph_hash(scope["g"])


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("4-fwl", r"62,500,000,000 4-tuples, .* 500 nodes, would need 3\.6 TiB"),
        ("m4", "nodes in runs"),
    ],
)
def test_too_large_is_refused(method, message):
    with pytest.raises(MemoryError, match=message):
        wl.classes(nx.path_graph(500), method)


def test_unknown_method():
    with pytest.raises(ValueError, match="unknown method 'wl3'; give wl, 3-wl"):
        wl.classes(PLAIN, "wl3")


@pytest.mark.parametrize("rounds", [-1, 2.5])
def test_bad_rounds(rounds):
    with pytest.raises(ValueError, match="rounds must be an integer"):
        wl.classes(PLAIN, rounds=rounds)


@pytest.mark.parametrize("key", ["weight", "edge_attr"])
def test_a_continuous_attribute_that_is_once_1_is_no_label(key):
    paths = [nx.Graph([(0, 1, {key: value}), (1, 2, {key: 2})]) for value in (1.0, 1.01, 7.5)]
    assert wl.classes(paths) == partition(wl.graph_hashes(paths)) == [0, 0, 0]
