import pytest
import torch
from torch.testing import assert_close

import gnnops
from gnnops import training
from gnnops.nn import consistency_loss, layer_correlation
from tests.models.suite import labelled_graphs, renumbered

OPTIONS = [(name, {}) for name in gnnops.models.NAMES] + [("ppgn", {"checkpoint": True})]


@pytest.mark.parametrize(("name", "options"), OPTIONS, ids=str)
def test_every_network_gives_its_layers(name, options):
    data = gnnops.data.load(labelled_graphs())
    model = gnnops.models.create(name, data, hidden=8, layers=3, **options).double()
    torch.manual_seed(1)
    out, layers = model.forward_layers(data.whole)
    torch.manual_seed(1)
    assert_close(out, model(data.whole))
    assert len(layers) >= 3 and {len(x) for x in layers} == {len(data)}
    consistency_loss(layers).backward()
    assert model.node_encoder.weight.grad.any()
    if name != "drop-gnn":  # which samples
        other = gnnops.data.load(list(map(renumbered, labelled_graphs())))
        assert_close(training.embed_layers(model, other, 2), training.embed_layers(model, data))


def test_the_layers_of_a_gin_are_its_pooled_states():
    data = gnnops.data.load(labelled_graphs())
    model, batch = gnnops.models.create("gin", data, edge_features=False), data.whole
    x = model.encode_nodes(batch)
    for conv, found in zip(model.convs, model.forward_layers(batch)[1], strict=True):
        x = conv(x, batch.graph)
        assert_close(found, gnnops.pool(x, batch.graph))


def test_the_loss_raises_the_correlation():
    data, found = gnnops.data.generators.motifs(200), []
    split = training.random_split(data, test=0.3)
    for weight in (0, 3):
        torch.manual_seed(0)
        model = gnnops.models.create("gin", data, hidden=16, layers=3)
        training.fit(model, data, split, epochs=15, lr=0.01, consistency=weight)
        found.append(layer_correlation(training.embed_layers(model, data[split.test])))
    assert found[1] > found[0] + 0.05


@pytest.mark.parametrize(("weight", "layers"), [(-1, 2), (float("nan"), 2), (1, 1)])
def test_bad_options(weight, layers):
    data = gnnops.data.generators.motifs(20)
    model = gnnops.models.create("gin", data, layers=layers)
    with pytest.raises(ValueError, match="consistency"):
        training.fit(model, data, training.random_split(data), consistency=weight)
