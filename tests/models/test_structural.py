import networkx as nx
import pytest
import torch
from torch.testing import assert_close

import gnnops
from gnnops.nn.graphsnn import GraphSNNConv
from tests.models.suite import count_distinct, outputs, shrikhande_and_rook


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gsn", {"patterns": "clique4"}),
        ("gsn-edge", {"patterns": "clique4"}),
        ("s4", {}),
        ("n1", {}),
    ],
)
def test_sees_four_cliques(name, options):
    assert count_distinct(outputs(name, shrikhande_and_rook(), **options)) == 2


def test_the_counting_tuple_network_separates_csl():
    assert count_distinct(outputs("delta-2-lgnn+", gnnops.data.generators.csl(1), layers=3)) == 10


def test_balls_unseen_in_training_share_one_entry():
    data = gnnops.data.load([nx.path_graph(3), nx.cycle_graph(3), nx.complete_graph(4)])
    model = gnnops.models.create("n1", data, hidden=4)
    prepared = model.prepare(data)
    model(prepared[0])
    rows = model.eval().encode_nodes(prepared.whole)
    assert (len(rows[:3].unique(dim=0)), len(rows[3:].unique(dim=0)), len(rows.unique(dim=0))) == (
        2,
        1,
        3,
    )


@pytest.mark.parametrize("form", ["gin", "gcn", "sage"])
def test_graphsnn_layer_equals_its_matrix_form(form):
    graph = gnnops.data.load(nx.gnp_random_graph(7, 0.6, seed=0)).whole.graph
    layer, x = GraphSNNConv(3, form).double(), torch.randn(7, 3, dtype=torch.float64)
    overlap, degree = gnnops.structure.overlap_weights(graph), graph.in_degree().double()
    near = torch.zeros(7, 7).double().index_put(tuple(graph.edge_index.flip(0)), overlap + 1)
    own, scale = torch.diag(layer.gamma * (degree + 1)), torch.diag((2 * degree + 3) ** -0.5)
    expected = {
        "gin": (near + own) @ x,
        "gcn": scale @ (near + own) @ scale @ x,
        "sage": torch.cat([near @ x / degree[:, None], own @ x], 1),
    }
    assert_close(layer(x, graph, overlap), layer.update(expected[form]))
