import networkx as nx
import pytest
import torch
from torch.testing import assert_close

import gnnops
from gnnops import training
from gnnops.data import topological
from tests.models.suite import outputs, renumbered
from tests.nn.test_topology import tied_graphs


@pytest.mark.parametrize(
    ("name", "options"),
    [("togl", {}), ("togl", {"embedding": "coordinates"}), ("gfl", {})],
    ids=str,
)
def test_numbering_does_not_matter_on_unlabelled_graphs(name, options):
    found = outputs(name, list(map(renumbered, tied_graphs())), **options)
    assert_close(found, outputs(name, tied_graphs(), **options))


def test_togl_learns_cycles_and_its_static_ablation_does_not():
    data, scores = topological.cycles(400), []
    split = training.random_split(data, test=0.25)
    for static in (False, True):
        model = gnnops.models.create("togl", data, hidden=32, layers=1, static=static)
        scores.append(training.fit(model, data, split, epochs=15, lr=0.01).test)
    assert scores[0] > 0.95 and scores[1] < 0.7


@pytest.mark.parametrize("name", ["cycles", "necklaces"])
def test_generated_classes_differ_only_in_topology(name):
    data, hashes = getattr(topological, name)(200), [set(), set()]
    assert data.schema.node_attributes == 3 and data.y.bincount().tolist() == [100, 100]
    for one in data:
        graph = nx.Graph(one.edge_index.T.tolist())
        nx.set_node_attributes(graph, "", "label")
        assert any(nx.triangles(graph).values()) == (int(one.y) == (name == "cycles"))
        hashes[int(one.y)].add(nx.weisfeiler_lehman_graph_hash(graph, None, "label", 20))
    assert hashes[0] == hashes[1]


def test_random_features_replace_labels():
    data = gnnops.data.generators.motifs(10)
    found, again, other = (gnnops.data.with_random_features(data, 5, seed) for seed in (0, 0, 1))
    assert found[0].node_label is None and data[0].node_label is not None
    assert found.whole.x.shape == (data.whole.num_nodes, 5)
    assert torch.equal(found.whole.x, again.whole.x) and not found.whole.x.equal(other.whole.x)
    assert gnnops.models.create("gin", found)(found.whole).shape == (10, 2)


@pytest.mark.parametrize("kind", [gnnops.nn.TOGL, gnnops.nn.FiltrationReadout])
def test_reset_parameters(kind):
    layer = kind(4, 2)
    for parameter in layer.parameters():
        torch.nn.init.constant_(parameter, 70)
    layer.reset_parameters()
    assert all(parameter.abs().max() < 10 for parameter in layer.parameters())


@pytest.mark.parametrize("fitting", [False, True])
def test_togl_sees_the_same_bits_under_any_numbering(fitting):
    """Its pairs jump with one rounding of their input, so being close is not enough."""
    graph = nx.gnm_random_graph(400, 1100, seed=0)
    order, seen = torch.randperm(400), []
    other = nx.empty_graph(400)
    other.add_edges_from((int(order[u]), int(order[v])) for u, v in reversed(list(graph.edges)))
    data = gnnops.data.load([graph, other])
    model = gnnops.models.create("togl", data, hidden=24, virtual_node=True).train(False)
    model.norms.train(fitting)
    model.togl.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    results = [model(data[i : i + 1].whole) for i in range(2)]
    assert torch.equal(seen[0], seen[1][order])
    assert (results[0] - results[1]).norm() < 1e-5 * results[0].norm()
