import subprocess
import sys
from math import nan

import networkx as nx
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data, InMemoryDataset

from gnnops.data import DataError, join, load, load_graph
from gnnops.data.conform import recoded
from tests.data.helpers import targets_of


def with_attributes(graph, y=None, **nodes):
    for name, column in nodes.items():
        nx.set_node_attributes(graph, dict(zip(graph, column, strict=False)), name)
    if y is not None:
        graph.graph["y"] = y
    return graph


def test_networkx_kinds_of_graph():
    ends = [("a", "b"), ("a", "b"), ("b", "b")]
    data = load([nx.Graph(ends), nx.DiGraph(ends), nx.MultiGraph(ends), nx.MultiDiGraph(ends)])
    assert data.sizes("edge").tolist() == [3, 2, 5, 3]
    assert data[1].edge_index.tolist() == [[0, 1], [1, 1]]


def test_labels_of_any_hashable_type():
    labels = [0.0, -0.0, "C", (1, 2), torch.tensor(0), None]
    codes = load(with_attributes(nx.path_graph(6), label=labels))[0].node_label.flatten().tolist()
    assert codes[0] == codes[1] == codes[4]
    assert len(set(codes)) == 4


def test_kinds_of_target():
    classes = load([nx.Graph(y=y) for y in ("toxic", "safe", "toxic")])
    assert (classes.schema.classes, classes.y.tolist()) == (("safe", "toxic"), [1, 0, 1])
    values = load([nx.Graph(y=y) for y in (1, 2.5)])
    assert (values.schema.classes, values.y.tolist()) == (None, [[1], [2.5]])


def test_pyg_graphs():
    items = [
        Data(torch.tensor([[4, 0], [1, 1]]), torch.tensor([[1], [0]]), torch.rand(1, 3), y=7),
        Data(torch.tensor([[2, 0]]), y=torch.tensor([-1])),
        Data(torch.ones(3, 2).long(), torch.tensor([[2, 0], [0, 1]]), torch.rand(2, 3), y=7),
    ]
    data = load(items)
    assert data.whole.edge_index.tolist() == [[1, 5, 3], [0, 3, 4]]
    assert_close(data.whole.node_label, torch.cat([item.x for item in items]))
    assert_close(data.whole.edge_attr, torch.cat([items[0].edge_attr, items[2].edge_attr]))
    assert list(map(len, data.schema.node_vocabularies)) == [5, 2]
    assert (data.schema.classes, data.y.tolist()) == ((-1, 7), [1, 0, 1])
    assert len(load(Batch.from_data_list(items[::2]))) == 2


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "there are no graphs"),
        ("nowhere.zip", "nowhere.zip: no such file"),
        ([nx.Graph(y=1), nx.Graph()], "only 1 of 2 graphs have the attribute 'y'"),
        (with_attributes(nx.path_graph(2), x=[[1], [1, 2]]), "equally many"),
        ([Data(torch.ones(2, 1), torch.tensor([[0], [2]]))] * 2, "graph 0: edge_index goes beyond"),
        ([Data(torch.ones(2, 1)), Data(torch.ones(2, 3))], "differ in width"),
        ([Data(torch.tensor([-5]))], "convert it to float"),
    ],
)
def test_bad_sources(source, message):
    with pytest.raises(DataError, match=message):
        load(source)


@pytest.mark.parametrize(
    ("values", "y", "kind"),
    [
        ([[[1]], [[0]]], [1, 0], "classes"),
        ([[[1.0]], [[nan]], [[0.0]]], [1, None, 0], "classes"),
        ([[[1.0, nan]], [[0.0, 1.0]]], [[1, None], [0, 1]], "multilabel"),
        ([[1, 0], [0, 1]], [[1, 0], [0, 1]], "multilabel"),
        ([[2.0], [nan], [3.0]], [[2], [None], [3]], "regression"),
        (list(range(0, 90, 3)), [[y] for y in range(0, 90, 3)], "regression"),
        (list(range(30)), list(range(30)), "classes"),
    ],
)
def test_targets_of_objects(values, y, kind):
    for graphs in (
        [nx.Graph(y=value) for value in values],
        [Data(y=torch.tensor(value), num_nodes=1) for value in values],
    ):
        data = load(graphs)
        assert (targets_of(data), data.schema.target_kind) == (y, kind)
        assert bool(data.notes) == (len(values) > 20)


def test_choosing_targets():
    graphs = [nx.Graph(Mass=3, size=1), nx.Graph(Mass=5, size=2)]
    assert targets_of(load(graphs, targets="size,mass")) == [[1, 3], [2, 5]]
    assert targets_of(load("csl", target_kind="regression"))[-1] == [16]
    assert targets_of(load(load(graphs, targets="size,mass"), targets="mass")) == [[3], [5]]
    with pytest.raises(DataError, match="row 1: y is inf"):
        load([nx.Graph(y=1.5), nx.Graph(y=float("inf"))])
    with pytest.raises(DataError, match="no target 'mass', as its targets have no names"):
        load("csl", targets="mass")


class OgbLike(InMemoryDataset):
    """What gnnops reads of OGB's classes, whose import would contact the internet."""

    name, task_type = "ogbg-toy", "regression"

    def __init__(self):
        super().__init__()
        items = [Data(torch.ones(1, 1), y=torch.tensor([[y]])) for y in (0.0, 1.0, 1.0)]
        self.data, self.slices = self.collate(items)

    def get_idx_split(self):
        return {"train": torch.tensor([2]), "valid": torch.tensor([0]), "test": torch.tensor([1])}


def test_an_ogb_data_set_brings_its_task_and_split():
    data = load(OgbLike())
    assert (targets_of(data), data.field("split").tolist()) == ([[0], [1], [1]], [1, 2, 0])
    assert load(OgbLike()[[2, 0]]).field("split").tolist() == [0, 1]


def test_networkx_weights_are_edge_attributes():
    weighted, plain = nx.MultiGraph([(0, 1), (1, 2, {"weight": 3}), (1, 2)]), nx.path_graph(2)
    data = load([plain, weighted])
    assert data.whole.edge_attr.flatten().tolist() == [1, 1, 1, 1, 3, 1, 3, 1]
    assert load(nx.Graph([(0, 1, {"weight": 1})])).whole.edge_attr is None
    assert load(plain, like=data.schema).whole.edge_attr.tolist() == [[1], [1]]
    assert join(data, load(plain)).whole.edge_attr.shape == (10, 1)


def test_one_networkx_graph():
    graph = with_attributes(nx.path_graph("abc"), label="xyx", split=["train", "test"])
    data = load_graph(graph, targets="label")
    assert (targets_of(data, "node_y"), data.whole.node_split.tolist()) == (list("xyx"), [0, 2, -1])
    assert data.origin.names == data.schema.node_vocabularies[0] == tuple("abc")
    assert load_graph(graph).schema.node_vocabularies == (("x", "y"),)


def test_objects_are_read_like_a_model():
    old = with_attributes(nx.Graph([(0, 1, {"label": "=", "edge_attr": 2})]), y="a", label="CO")
    like = load(old).schema
    data = load([with_attributes(nx.empty_graph(1), y=(1, 2), label="N", x=[3])], like=like)
    whole = recoded(data, like).whole
    assert (whole.edge_label.shape, whole.edge_attr.shape) == ((0, 1), (0, 1))
    assert (whole.node_label.tolist(), whole.node_attr, whole.y) == ([[2]], None, None)
    with pytest.raises(DataError, match=r"needs 0 attribute.* and 1 label.* for each node"):
        load(nx.empty_graph(1), like=like)


def test_importing_loads_no_optional_package():
    heavy = {"rdkit", "torch_geometric", "networkx", "pandas"}
    code = f"import sys, gnnops; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
