import json

import networkx as nx
import pytest
import torch

import gnnops
from gnnops import wl
from gnnops.cli import main
from tests.models.suite import renumbered, shrikhande_and_rook
from tests.wl.test_methods import cycles

PAIRS = [nx.path_graph(4), nx.star_graph(3), cycles(6), cycles(3, 3), *shrikhande_and_rook()]


def saved(path, graphs):
    path.write_bytes(b"".join(nx.to_graph6_bytes(g, header=False) for g in graphs))
    return str(path)


def test_pairs_and_rounds():
    found = wl.compare(PAIRS, ["wl", "2-fwl", "s4"], pairs=True, groups={"regular": [1, 2]})
    assert [row.rounds for row in found.rows] == [[1, None, None], [1, 1, None], [0, 0, 0]]
    assert found.separated("2-fwl") == [(0, 1), (2, 3)]
    assert str(found).splitlines()[2].split() == ["2-fwl", "1", "2", "1"]


def test_a_data_set_and_its_best_accuracy():
    graphs = [cycles(6), cycles(3, 3), cycles(3, 3), cycles(3, 3), nx.path_graph(2)]
    for graph, y in zip(graphs, "abbab", strict=True):
        graph.graph["y"] = y
    rows = wl.compare(graphs, ["wl", "s3"]).rows
    assert [(row.classes, row.accuracy) for row in rows] == [
        ([0, 0, 0, 0, 1], 0.6),
        ([0, 1, 1, 1, 2], 0.8),
    ]


class Degrees(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(1, 4)

    def forward(self, batch):
        return gnnops.pool(self.linear(gnnops.aggregate(batch.x, batch.graph)).tanh(), batch.graph)


def test_a_users_network_beside_the_methods():
    network = Degrees()
    assert wl.compare(PAIRS, [], pairs=True, networks={"own": network}).separated("own") == [(0, 1)]
    assert network.linear.weight.dtype == torch.float32
    assert len(set(wl.compare(PAIRS, [], networks={"own": network}).rows[0].classes)) == 4


@pytest.mark.parametrize("name", gnnops.models.BOUNDS)
def test_no_model_separates_what_its_method_cannot(name):
    graphs = [*PAIRS, cycles(8), cycles(4, 4), nx.cubical_graph(), nx.circulant_graph(8, [1, 4])]
    data = gnnops.data.load(graphs + [renumbered(graph) for graph in graphs[:4]])
    model = gnnops.models.create(name, data, hidden=16, layers=3)
    exact, network = wl.compare(data, [gnnops.models.BOUNDS[name]], networks={name: model}).rows
    assert len(set(zip(exact.classes, network.classes, strict=True))) == len(set(exact.classes))
    assert len(set(network.classes)) > 2


def test_command(tmp_path, capsys):
    pairs = saved(tmp_path / "pairs.g6", PAIRS)
    assert main(["compare", pairs, "--methods", "wl,m2", "--group", "Rest=1:2+2:3", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)["files"][pairs]
    assert [sum(r is not None for r in row["rounds"]) for row in report["rows"]] == [1, 3]

    files = [saved(tmp_path / f"{i}.g6", [PAIRS[i]]) for i in (2, 3)]
    assert (
        main(["compare", *files, "--methods", "2-fwl,wl", "--draw", str(tmp_path / "pair.png")])
        == 0
    )
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()[2:]] == ["yes", "no"]
    assert (tmp_path / "pair.png").read_bytes().startswith(b"\x89PNG")

    assert main(["compare", pairs, "--pair", "0", "9"]) == 1
    assert "no graph 9" in capsys.readouterr().err


def test_separated_pairs_of_a_data_set_and_a_network_that_samples():
    assert wl.compare(PAIRS[1:4], ["wl"]).separated("wl") == [(0, 1), (0, 2)]
    network = gnnops.models.create("drop-gnn", gnnops.data.load(PAIRS), hidden=8)
    with pytest.raises(ValueError, match="draws at random"):
        wl.compare(PAIRS, [], networks={"dropping": network})


def test_networks_trained_on_each_pair(tmp_path, capsys):
    graphs = [cycles(6), cycles(3, 3), nx.path_graph(5), nx.star_graph(4), *[cycles(7)] * 2]
    command = ["compare", file := saved(tmp_path / "pairs.g6", graphs), "--methods", "wl"]
    assert (
        main([*command, "--train", "gin:hidden=16:layers=2,gsn+:hidden=16:layers=2", "--json"]) == 0
    )
    _, *rows = json.loads(capsys.readouterr().out)["files"][file]["rows"]
    assert [row["rounds"] for row in rows] == [[None, 0, None], [0, 0, None]]
    assert [row["failed"] for row in rows] == [[], []]
