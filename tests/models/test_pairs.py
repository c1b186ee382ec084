"""Pair networks and hop-limited tuple networks, and their exact methods."""

import json
from collections import Counter

import networkx as nx
import pytest
import torch
from torch.testing import assert_close

import gnnops
from gnnops import models, wl
from gnnops.cli import main
from gnnops.data import generators
from gnnops.nn.calibration import calibrating
from gnnops.plans.pair_terms import FAMILIES
from tests.models.suite import labelled_graphs, outputs, renumbered, shrikhande_and_rook

TUPLE_NETWORKS = ["2-wl-gnn", "delta-2-gnn", "delta-2-lgnn", "delta-2-lgnn+", "ppgn"]
TUPLE_NETWORKS += ["delta-3-lgnn", "delta-3-gnn"]


def rings(*sizes):
    return nx.disjoint_union_all(map(nx.cycle_graph, sizes))


def hard_graphs():
    cubic = [nx.random_regular_graph(3, 10, seed) for seed in range(4)]
    found = [rings(12), rings(6, 6), rings(4, 4, 4), rings(5, 7), rings(3, 9), *cubic]
    return [*found, renumbered(found[3]), renumbered(cubic[0])]


def same_classes(a, b):
    return len(set(zip(a, b, strict=True))) == len(set(a)) == len(set(b))


@pytest.mark.parametrize("hops", [1, 2])
@pytest.mark.parametrize("name", [*FAMILIES, *TUPLE_NETWORKS])
def test_each_network_has_the_power_of_its_method(name, hops):
    data = gnnops.data.load(hard_graphs())
    model = models.create(name, data, hidden=24, layers=7, hops=hops)
    with calibrating(model):  # or the layers would shrink what they pass on
        model(data.whole)
    method = f"{models.BOUNDS[name]}:hops={hops}"
    exact, network = wl.compare(data, [method], networks={name: model}).rows
    assert same_classes(exact.classes, network.classes)


@pytest.mark.parametrize("name", TUPLE_NETWORKS)
def test_a_limit_beyond_the_diameter_changes_nothing(name):
    graphs = [graph for graph in labelled_graphs() if nx.is_connected(graph)]
    assert_close(outputs(name, graphs, hidden=8, hops=7), outputs(name, graphs, hidden=8))
    graphs = [nx.random_regular_graph(3, 8, seed) for seed in range(8)]
    method = models.BOUNDS[name]
    assert same_classes(wl.classes(graphs, f"{method}:hops=7"), wl.classes(graphs, method))


def by_definition(graph, terms, hops, rounds):
    """The multiset over the roots of each one's multiset of colours, which are nested tuples."""
    d = dict(nx.all_pairs_shortest_path_length(graph, hops))
    c = {(u, v): min(d[u][v], 5) for u in graph for v in d[u]}

    def bag(items):
        return frozenset(Counter(items).items())

    def column(v):
        return bag(c[w, v] for w in d[v])

    read = {
        "within": lambda u, v: bag(c[u, w] for w in graph[v] if (u, w) in c),
        "across": lambda u, v: bag(c[w, v] for w in graph[u] if (w, v) in c),
        "within-pair": lambda u, v: bag((c[u, w], c[w, v]) for w in graph[v] if (u, w) in c),
        "across-pair": lambda u, v: bag((c[w, v], c[u, w]) for w in graph[u] if (w, v) in c),
        "root": lambda u, v: c[u, u],
        "diagonal": lambda u, v: c[v, v],
        "row": lambda u, v: bag(c[u, w] for w in d[u]),
        "subgraph": lambda u, v: bag(c[v, w] for w in d[v]),
        "column": lambda u, v: column(v),
        "column-neighbours": lambda u, v: bag(map(column, graph[v])),
        "product": lambda u, v: bag((c[u, w], c[w, v]) for w in d[u] if (w, v) in c),
    }
    for _ in range(rounds):
        c = {pair: hash((c[pair], *(read[term](*pair) for term in terms))) for pair in c}
    return [bag(c[u, v] for v in d[u]) for u in graph]


@pytest.mark.parametrize(
    "terms",
    [
        *("within", "across+root", "within-pair", "across-pair+row", "diagonal", "subgraph"),
        *("column", "column-neighbours", "product"),
    ],
)
def test_methods_follow_their_definitions_round_by_round(terms):
    graphs = [nx.random_regular_graph(3, 14, seed) for seed in range(5)]
    for rounds, colours in enumerate(wl.refine(graphs, f"{terms}:hops=2", 2).colours):
        expected = [
            c for graph in graphs for c in by_definition(graph, terms.split("+"), 2, rounds)
        ]
        assert same_classes(colours.tolist(), expected)


def test_a_limit_gives_up_long_cycles():
    graphs = [rings(14), rings(7, 7)]
    assert [wl.distinguishes(*graphs, f"ngnn:hops={r}") for r in (2, 3)] == [False, True]
    assert len(set(wl.classes(generators.csl(1), "sswl+"))) == 10


def test_edge_roots_tell_strongly_regular_graphs_apart():
    assert wl.distinguishes(*shrikhande_and_rook(), "i2-gnn")
    assert not wl.distinguishes(*shrikhande_and_rook(), "drfwl")


def test_hashes_do_not_depend_on_the_batch():
    graphs = labelled_graphs()
    for method in ("sun", "i2-gnn", "delta-2-lwl+:hops=2"):
        alone = [wl.graph_hash(renumbered(graph), method) for graph in graphs[2:]]
        assert wl.graph_hashes(graphs, method)[2:] == alone


@pytest.mark.parametrize(
    "method", ["m1:hops=2", "wl:hops=1", "ngnn:hops=0", "ngnn:2", "3-fwl:hops=1"]
)
def test_limits_that_a_method_cannot_take(method):
    with pytest.raises(ValueError, match="hops"):
        wl.classes([nx.path_graph(3)], method)


def test_a_node_without_edges_keeps_its_label_in_i2_gnn():
    lone = [nx.empty_graph(1), nx.empty_graph(1)]
    lone[0].nodes[0]["label"], lone[1].nodes[0]["label"] = "C", "N"
    assert not torch.allclose(*outputs("i2-gnn", lone))


def test_a_hub_is_refused_with_the_largest_limit_that_fits():
    data = gnnops.data.load([nx.path_graph(3), nx.star_graph(20_000)])
    message = "graph 1, with 20,001 nodes, has about 400,040,001 2-tuples at hops=3.*fits is 1"
    with pytest.raises(MemoryError, match=message):
        models.create("ngnn", data).prepare(data)
    assert models.create("ngnn", data, hops=1).prepare(data)[1].tuples.num_tuples == 60_001


@pytest.mark.parametrize("name", ["drfwl", "delta-2-gnn"])
def test_the_terms_around_a_hub_count_too(name):
    data = gnnops.data.load([nx.star_graph(3000)])
    with pytest.raises(MemoryError, match=r"graph 0, .* terms .* fits is 1"):
        models.create(name, data, hidden=1, layers=1, hops=2).prepare(data)


@pytest.mark.parametrize("words", [["ngnn:hops=none"], ["ngnn", "--hops", "none"]])
def test_the_command_lifts_a_default_limit(words, capsys):
    command = ["train", "csl", "--epochs=1", "--hidden=2", "--layers=1", "--json", "--model"]
    assert main([*command, *words]) == 0
    assert json.loads(capsys.readouterr().out)["models"][0]["options"]["hops"] is None
