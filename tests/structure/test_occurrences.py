import random

import networkx as nx
import pytest
import torch
from torch.testing import assert_close

import gnnops
from gnnops.plans.template import parse_template
from gnnops.structure import Labels, Neurons, Search, Shape, occurrences
from tests.templates import embeddings, random_template, with_labels

HOSTS = [with_labels(nx.gnp_random_graph(n, 0.5, seed=n), random.Random(n)) for n in (7, 0, 2, 8)]
BATCH = gnnops.data.load(HOSTS).whole
NAMED = ["path1", "path2", "path5", "path6", "cycle3", "cycle6", "cycle7", "clique4", "star4"]


@pytest.mark.parametrize("induced", [False, True])
@pytest.mark.parametrize(
    "template", [*map(parse_template, NAMED), *(random_template(seed, 5) for seed in range(24))]
)
def test_each_occurrence_once_as_networkx_finds(template, induced):
    search = Search(BATCH.graph, BATCH.node_label, BATCH.edge_label)
    found = search.find(template, induced)
    every = found.embeddings(gnnops.AutomorphismGroup(template))
    for g, host in enumerate(HOSTS):
        own = every[found.ptr[g] : found.ptr[g + 1]].flatten(0, 1) - int(BATCH.ptr[g])
        assert sorted(own.tolist()) == embeddings(host, template, induced)
    assert search.count(template, induced).tolist() == found.ptr.diff().tolist()


def test_labels_through_a_vocabulary():
    graph = gnnops.data.load(nx.path_graph(3)).whole.graph
    labels, template = Labels(torch.tensor([0, 1, 0]), "CO"), nx.path_graph(2)
    for label, expected in (("O", [[1, 0], [1, 2]]), ("N", [])):
        template.nodes[0]["label"] = label
        assert sorted(occurrences(graph, template, node_label=labels).nodes.tolist()) == expected
    with pytest.raises(ValueError, match="the graphs have no node_label"):
        occurrences(graph, template)


def test_repeated_edges_and_loops_are_ignored():
    index = torch.tensor([[0, 1, 0, 1, 1], [1, 0, 1, 0, 1]])
    assert occurrences(gnnops.Graph(index, 2), "path2").nodes.tolist() == [[0, 1]]


def test_a_search_that_would_not_fit_stops_early():
    graph = gnnops.data.load(nx.complete_graph(60)).whole.graph  # 10²¹ paths
    with pytest.raises(MemoryError, match="occurs more than 1,000,000 times"):
        occurrences(graph, "path12", limit=10**6)


@pytest.mark.parametrize("template", ["path4", "cycle5", "star3", "0-1 1-2 2-0 2-3"])
def test_promotion_and_narrowing(template, device):
    shape, graph = Shape(template), BATCH.graph.to(device)
    neurons = Neurons(shape, graph, arcs=True)
    every = occurrences(graph, template).embeddings(shape.group).to(device).double()
    nodes = torch.arange(graph.num_nodes, dtype=torch.float64, device=device)
    ends = graph.edge_index.T.double()
    assert_close(neurons.promote(nodes), every[..., shape.nodes])
    assert_close(neurons.promote_edges(ends), every[..., torch.tensor(shape.arcs)])

    for promote, narrow, rows in (
        (neurons.promote, neurons.narrow, graph.num_nodes),
        (neurons.promote_edges, neurons.narrow_edges, graph.num_edges),
    ):
        sites = promote(torch.arange(rows, dtype=torch.float64, device=device))
        x = torch.randn_like(sites)
        expected = torch.stack([x[sites == row].mean().nan_to_num() for row in range(rows)])
        assert_close(narrow(x), expected)

    near = shape.template.neighbours
    expected = torch.stack([every[..., list(near[r])].sum(-1) for r in shape.nodes], 2)
    assert_close(neurons.from_bonds(ends[:, 1]), expected)
