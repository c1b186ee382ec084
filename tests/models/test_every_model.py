"""What holds for every name in `models.NAMES`."""

import copy
import pickle

import networkx as nx
import pytest
import torch
import torch.nn.functional as F
import torch_geometric as pyg
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

import gnnops
from gnnops.data import Loader
from tests.models.suite import labelled_graphs, outputs, renumbered

SMALL = {"hidden": 8, "layers": 2}
VARIANTS = [(name, {}) for name in gnnops.models.NAMES] + [
    ("gin", {"virtual_node": True, "readout": "mean"}),
    ("gat", {"v2": True, "plain": True}),
    *(
        (name, {"conv": conv})
        for name in ("id-gnn-fast", "id-gnn-full")
        for conv in ("gcn", "sage", "gat")
    ),
    ("gin", {"edge_features": False}),
    ("delta-2-gnn", {"update": "published", "checkpoint": True}),
    ("autobahn", {"templates": "star3,0-1 1-2 2-0 2-3,path2", "induced": True, "blocks": 1}),
    ("delta-3-gnn", {"hops": 1}),
    ("delta-2-lgnn+", {"hops": 2}),
    ("ppgn", {"hops": 2}),
    ("m2", {"runs": 6}),
    ("togl", {"embedding": "coordinates"}),
    ("togl", {"static": True}),
    ("gin", {"identifiers": "fixed"}),
    ("gin", {"identifiers": "random"}),
]
# The others are invariant in distribution or not at all, which test_marked.py checks.
INVARIANT = [v for v in VARIANTS if v[0] != "drop-gnn" and not {"runs", "identifiers"} & set(v[1])]


@pytest.fixture(params=VARIANTS, ids=lambda v: "-".join([v[0], *v[1]]))
def variant(request):
    return request.param[0], SMALL | request.param[1]


@pytest.fixture
def data():
    return gnnops.data.load(labelled_graphs())


@pytest.fixture
def model(variant, data):
    return gnnops.models.create(variant[0], data, **variant[1])


def whole(model, data):
    return next(iter(Loader(model.prepare(data), len(data))))


def seeded(function, *arguments):
    torch.manual_seed(1)
    return function(*arguments)


@pytest.mark.parametrize(("name", "options"), INVARIANT, ids=str)
def test_numbering_and_batch_mates_do_not_matter(name, options):
    graphs, options = labelled_graphs(), SMALL | options
    expected = outputs(name, graphs, **options)
    assert_close(outputs(name, list(map(renumbered, graphs)), **options), expected)
    assert_close(outputs(name, graphs, batch_size=1, **options), expected)


def test_learns(model, data, device):
    batch = whole(model.to(device), data).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(batch), batch.y)
        loss.backward()
        optimizer.step()
    assert loss < 0.1
    assert [name for name, p in model.named_parameters() if p.grad is None] == []


def test_takes_a_pyg_batch(model, data):
    items = [
        pyg.data.Data(one.x, one.edge_index, F.one_hot(one.edge_label[:, 0], 2).float())
        for one in data
    ]
    found = seeded(model.eval(), pyg.data.Batch.from_data_list(items))
    assert_close(found, seeded(model, whole(model, data)), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("sizes", [[1], [0], [2, 0, 1]], ids=str)
def test_trains_on_tiny_graphs(variant, sizes):
    data = gnnops.data.load([nx.path_graph(size) for size in sizes])
    model = gnnops.models.create(variant[0], data, **variant[1])
    out = model(whole(model, data))
    out.sum().backward()
    assert len(out) == len(sizes)
    # Each needs a gradient even without features, or DistributedDataParallel would wait for it.
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_trains_in_mixed_precision(model, data, device, precision):
    split = gnnops.training.Split([0, 1, 2, 3], [4], [5])
    options = {"epochs": 20, "lr": 0.02, "precision": precision}
    history = gnnops.training.fit(model.to(device), data, split, **options).history
    assert min(epoch.loss for epoch in history[10:]) < 0.8 * history[0].loss
    assert all(p.dtype == torch.float32 and p.isfinite().all() for p in model.parameters())


def test_survives_saving(model, data, tmp_path):
    model(whole(model, data))  # training changes buffers
    gnnops.training.save(model, tmp_path)
    other = gnnops.data.load(labelled_graphs([3, 9, 5], seed=1))
    found = seeded(gnnops.training.predict, gnnops.training.load(tmp_path), other)
    assert_close(found, seeded(gnnops.training.predict, model, other), atol=0, rtol=0)


def test_survives_copying(model, data):
    expected = seeded(model.eval(), whole(model, data))
    for twin, same in (copy.deepcopy((model, data)), pickle.loads(pickle.dumps((model, data)))):
        assert_close(seeded(twin, whole(twin, same)), expected, atol=0, rtol=0)


def test_compiles_once(model, monkeypatch):
    monkeypatch.setattr("gnnops.ops.near_runs._ROW_COST", 0)  # each form of M_k compiles once
    data = gnnops.data.load(labelled_graphs([9, 8, 7, 8, 4, 9, 8, 9, 7]))
    torch.compiler.reset()
    counter, frames = CompileCounterWithBackend("aot_eager"), set()
    compiled = torch.compile(model, backend=counter, fullgraph=True, dynamic=True)
    for part in (data[:2], data[2:5], data[5:]):
        batch = whole(model, part)
        found = seeded(compiled, batch)
        found.sum().backward()
        assert_close(found, seeded(model, batch), atol=1e-4, rtol=1e-4)
        frames.add(counter.frame_count)
    assert len(frames) == 1


def test_exports(model, data):
    batch = whole(model.eval(), data)
    exported = torch.export.export(model, (batch,)).module()
    assert_close(seeded(exported, batch), seeded(model, batch))


@pytest.mark.parametrize("name", gnnops.models.NAMES)
def test_every_shared_option_has_an_effect(name):
    changes = {"readout": "max", "edge_features": False, "virtual_node": True, "node_dropout": 0.5}
    data, known = gnnops.data.load(labelled_graphs()), gnnops.models.defaults(name)
    own_readout = name in ("gmt", "gfl", "dgcnn", "caps-gnn")
    assert "node_dropout" in known and ("readout" in known or own_readout)

    def output(weights=None, **options):
        model = gnnops.models.create(name, data, **SMALL, **options)
        own = model.state_dict()
        same = {
            key: one
            for key, one in (weights or {}).items()
            if key in own and "edge_enc" not in key and "bond_enc" not in key
        }
        model.load_state_dict(
            {k: v for k, v in same.items() if v.shape == own[k].shape}, strict=False
        )
        return seeded(model, data.whole), model.state_dict()

    expected, weights = seeded(output)
    assert seeded(output, weights)[0].equal(expected)
    for option in changes.keys() & known.keys():
        assert not seeded(lambda: output(weights, **{option: changes[option]}))[0].equal(expected)  # noqa: B023


def test_preparing_changes_no_model(model, data):
    before = copy.deepcopy(model.state_dict())
    model.prepare(gnnops.data.load(labelled_graphs([9, 12], seed=3)))
    assert_close(model.state_dict(), before, atol=0, rtol=0)
