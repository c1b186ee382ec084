"""graph6, adjacency lists and molecule tables."""

import gzip

import networkx as nx
import pytest

from gnnops.data import DataError, generators, load, load_graph
from gnnops.training import given_split, random_split
from tests.data.helpers import edges_of, saved

LISTS = "2\n3 1\n7 1 1\n0 2 0 2\n7 1 1\n1 0\n0 0\n"
TABLE = (
    "split,y,atom_type,bond_src,bond_dst,bond_type\n"
    "train,0.5,0 4 0,0 1,1 2,2 1\n"
    "test,-1.25,4,,,\n"
    "val,2,0 0,1,0,1\n"
)


def test_graph6_equals_networkx(tmp_path):
    graphs = [nx.gnp_random_graph(size, 0.3, seed=size) for size in (0, 1, 2, 7, 62, 63, 70)]
    text = b"\r\n".join(nx.to_graph6_bytes(g, header=len(g) == 0) for g in graphs)
    saved(tmp_path, "Some_Labels.txt", "5\n" * 6 + "3\n")
    data = load(saved(tmp_path, "some.G6", text))
    assert data.sizes().tolist() == list(map(len, graphs))
    assert list(map(edges_of, data)) == [sorted(nx.DiGraph(graph).edges) for graph in graphs]
    assert data.y.tolist() == [1] * 6 + [0]


@pytest.mark.parametrize("text", [LISTS, "EXP sample\r\n\r\n" + LISTS.replace(" ", "\t")])
def test_adjacency_lists(tmp_path, text):
    batch = load(saved(tmp_path, "exp.txt", text)).whole
    assert edges_of(batch) == [(0, 1), (1, 0), (1, 2), (2, 1)]
    assert (batch.node_label.flatten().tolist(), batch.y.tolist()) == ([1, 0, 1, 0], [1, 0])


def test_pairs_stay_together(tmp_path):
    data = load(saved(tmp_path, "exp.txt", "40\n" + LISTS[2:] * 20))
    for ids, size in zip(random_split(data), (32, 4, 4), strict=True):
        assert len(ids) == size
        assert (ids[::2] ^ 1).tolist() == ids[1::2].tolist()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.csv", TABLE),
        ("m.csv.gz", gzip.compress(TABLE.encode())),
        ("m.csv", "Molecules\n\n" + TABLE.upper().replace(",", ";").replace(".", ",") + ";;\n"),
        ("m.tsv", "\ufeff" + TABLE.replace(",", "\t").replace("\n", "\r\n")),
    ],
    ids=["plain", "gzip", "spreadsheet", "tabs"],
)
def test_molecule_table(tmp_path, name, text):
    data = load(saved(tmp_path, name, text))
    batch = data.whole
    assert batch.edge_index.tolist() == [[0, 1, 1, 2, 4, 5], [1, 0, 2, 1, 5, 4]]
    assert batch.edge_label.flatten().tolist() == [1, 1, 0, 0, 0, 0]
    assert batch.node_label.flatten().tolist() == [0, 1, 0, 1, 0, 0]
    assert batch.y.tolist() == [[0.5], [-1.25], [2]]
    assert [ids.tolist() for ids in given_split(data)] == [[0], [2], [1]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.g6", "Bw\nG~", "a.g6, line 2: a graph of 8 nodes takes 6 characters, not 2"),
        ("a.g6", ":Fa@x^", "not graph6 but sparse6"),
        ("a.g6", "", "there are no graphs"),
        ("a.txt", LISTS[:-4], "ends before node 0 of graph 1"),
        ("a.txt", LISTS.replace("0 2 0 2", "0 2 0 3"), "line 4: .* neighbours below 3"),
        ("a.txt", LISTS + "1 1\n", "line 8: more than the 2 graphs"),
        ("a.txt", "1 2\n", "line 1: expected the number of graphs"),
        ("a.csv", "formula,y\nC,1\n", "no header names the columns smiles, but 'formula, y'"),
        ("a.csv", TABLE[:-5], "line 4: 4 cells, but the table has 6"),
        ("a.csv", TABLE.replace("1 2,", "1 3,"), "line 2: a bond names an atom outside 0 to 2"),
        ("a.csv", TABLE.replace("-1.25", "low"), "line 3: y is 'low'"),
        ("a.csv", TABLE.replace("val", "extra"), "line 4: split is 'extra'"),
        ("a.csv.gz", gzip.compress(TABLE.encode(), mtime=0)[:-9], "cut off"),
    ],
    ids=range(13),
)
def test_faults_name_the_line_and_the_cause(tmp_path, name, text, message):
    with pytest.raises(DataError, match=message):
        load(saved(tmp_path, name, text))


def test_csl_is_ten_circulant_graphs():
    data = generators.csl(copies=1)
    for one in data:
        expected = nx.circulant_graph(41, [1, data.schema.classes[int(one.y)]])
        assert nx.vf2pp_is_isomorphic(nx.Graph(edges_of(one)), expected)
    assert len(data.schema.classes) == 10


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",a,c,d\n0,10,11,3\n1,11,12,4\n", "unclear which columns.* a, c, d; .*--columns"),
        ("%%MatrixMarket matrix coordinate real\n%\n3 3 1\n1 2 1\n", "Matrix Market"),
    ],
)
def test_tables_that_only_look_like_edge_lists(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        load_graph(saved(tmp_path, "edges.csv", text))
