"""The options `cycles` and `walks`."""

import networkx as nx
import pytest
import torch
from torch.testing import assert_close

import gnnops
from gnnops import models, training
from gnnops.structure import encodings
from tests.graphs import random_batch
from tests.models.suite import count_distinct, outputs

HEXAGON_AND_TRIANGLES = [nx.cycle_graph(6), nx.disjoint_union(*[nx.cycle_graph(3)] * 2)]


def test_values_are_those_of_the_simple_graph_beneath():
    edges = random_batch([9, 0, 1, 7], 2)
    graph, simple = edges.graph(), nx.Graph(edges.index.T.tolist())
    simple.add_nodes_from(range(17))
    simple.remove_edges_from(list(nx.selfloop_edges(simple)))
    on_nodes, on_edges = torch.zeros(17, 4), torch.zeros(17, 17, 4)
    for cycle in nx.simple_cycles(simple, 6):
        for u, v in zip(cycle, cycle[1:] + cycle[:1], strict=True):
            on_nodes[u, len(cycle) - 3] += 1
            on_edges[[u, v], [v, u], len(cycle) - 3] += 1
    found = encodings.node_encodings(graph, 6), encodings.edge_encodings(graph, 6)
    for columns, counts in zip(found, (on_nodes, on_edges[tuple(edges.index)]), strict=True):
        assert_close(columns[:, -8:], torch.stack([counts > 0, counts.log1p()], 2).flatten(1))
    assert (found[0][:, :8] @ torch.arange(1.0, 9)).tolist() == [
        simple.degree[v] for v in range(17)
    ]
    step = torch.from_numpy(nx.to_numpy_array(simple, range(17))).float()
    step = step / step.sum(1, keepdim=True).clamp(min=1)
    expected = torch.stack([step.matrix_power(length).diagonal() for length in range(1, 6)], 1)
    assert_close(encodings.return_probabilities(graph, 5), expected)


@pytest.mark.parametrize("option", [{"cycles": 3}, {"walks": 3}], ids=str)
@pytest.mark.parametrize("name", models.NAMES)
def test_every_network_reads_them(name, option):
    data = gnnops.data.load(HEXAGON_AND_TRIANGLES)
    model = models.create(name, data, hidden=8, layers=2, **option)
    model(data.whole).square().sum().backward()
    weights = [one for one in model.encodings.parameters() if one.requires_grad]
    assert weights and all(one.grad.any() for one in weights)


def test_they_let_a_plain_network_see_triangles():
    assert count_distinct(outputs("gcn", HEXAGON_AND_TRIANGLES)) == 1
    assert count_distinct(outputs("gcn", HEXAGON_AND_TRIANGLES, cycles=3)) == 2


@pytest.mark.parametrize(
    ("graph", "lengths"),
    [
        (lambda: nx.cycle_graph(50_000), (8, 16)),
        (lambda: nx.complete_graph(60), (4, 16)),
        (lambda: nx.star_graph(50_000), (0, 2)),
    ],
    ids=["sparse", "dense", "hub"],
)
def test_the_budget(graph, lengths):
    assert encodings.affordable(gnnops.data.load([graph()]).whole.graph, 8, 16) == lengths


def test_the_choice_is_told_and_saved(tmp_path):
    data = gnnops.data.load([nx.complete_graph(24 + number % 2) for number in range(20)])
    data = data.with_schema(classes=(0, 1), outputs=2).with_field(
        "y", torch.arange(20) % 2, "graph"
    )
    found = training.compare("gsn+", data, epochs=1, hidden=8, folder=tmp_path)
    assert any("cycles are too costly" in one and "5 nodes and not 8" in one for one in found.notes)
    (model,) = training.load_all(tmp_path)
    assert model.encodings.lengths.tolist() == [5, 16]
    hexagon = model.prepare(gnnops.data.load([nx.cycle_graph(6)]))[0]
    assert hexagon.edge_cycles.shape == (12, 6) and model(hexagon).isfinite().all()
