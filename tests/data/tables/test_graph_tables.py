"""Node and edge tables, and edge lists."""

import gzip
import io
import json
import zipfile
from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnnops.data import DataError, load, load_graph, load_pairs
from gnnops.data.conform import recoded
from tests.data.helpers import content, edges_of, labels_of, saved, targets_of

SET = {
    "nodes.csv": "graph,node,kind,mass\nb,n1,C,12\na,n1,O,16.5\nb,n2,N,14\na,x,C,12\nb,n3,C,13\n",
    "edges.csv": "graph,source,target,type,length\nb,n1,n2,2,1.5\na,x,n1,1,2\nb,n3,n2,1,0.5\n",
    "graphs.csv": "graph,toxic,split\na,yes,train\nb,no,test\n",
}
CONTENT = {
    "sizes": [2, 3],
    "edges": [[0, 1, 2, 3, 3, 4], [1, 0, 3, 2, 4, 3]],
    "y": [1, 0],
    "node_attr": [[16.5], [12], [12], [14], [13]],
    "edge_attr": [[2], [2], [1.5], [1.5], [0.5], [0.5]],
    "split": [0, 2],
    "node_label": [("O",), ("C",), ("C",), ("N",), ("C",)],
    "edge_label": [(1,), (1,), (2,), (2,), (1,), (1,)],
}
ONE = {
    "nodes.csv": "id,age,Class,split,user_id\nbo,30,x,train,1\nNA,41,,,2\n007,52,y,test,3\n",
    "edges.csv": "from,to\nbo,007\nNA,bo\n",
}


def write(folder, files, **changes):
    for name, text in (files | {f"{stem}.csv": text for stem, text in changes.items()}).items():
        if text is not None:
            saved(folder, name, text)
    return folder


def test_a_set_of_graphs(tmp_path):
    data = load(write(tmp_path, SET))
    assert content(data) == content(load(tmp_path / "edges.csv")) == CONTENT
    assert (data.origin.key, data.origin.names) == ("graph", ("a", "b"))
    assert data.schema.columns("node") == (("mass",), ("kind",))
    assert json.loads(json.dumps(asdict(data.schema)))["edge_columns"] == ["length", "type"]
    assert load(tmp_path, directed=True).whole.edge_index.tolist() == [[1, 2, 4], [0, 3, 3]]


def test_other_names_separators_and_a_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for name, text in SET.items():
            header, *rows = text.replace(",", "\t").replace(".", ",").splitlines()
            lines = [
                "Export",
                "",
                "\t" + header.upper(),
                *(f"{i}\t{r}" for i, r in enumerate(rows)),
            ]
            packed = gzip.compress("\r\n".join(lines).encode())
            archive.writestr(f"set/{name.title()[:-4]}.TSV.gz", packed)
    assert content(load(tmp_path / "set.zip")) == CONTENT


def test_edges_need_no_graph_if_node_ids_are_unique(tmp_path):
    files = {"nodes.csv": "graph_id,id\n7,1\n9,2\n7,3\n", "edges.csv": "src,dst\n3.0,1\n"}
    data = load(write(tmp_path, files))
    assert (data.sizes().tolist(), edges_of(data.whole)) == ([2, 1], [(0, 1), (1, 0)])
    with pytest.raises(DataError, match="line 2: the edge joins two graphs"):
        load(write(tmp_path, files, edges="src,dst\n2,1\n"))


def test_targets_and_bookkeeping_never_become_features(tmp_path):
    nodes = "graph,node,toxic,x,y,fold,atom_id\na,n1,1,0,1,0,5\na,x,1,1,2,0,6\n" + "".join(
        f"b,n{i},0,{i},0,1,{i}\n" for i in (1, 2, 3)
    )
    assert load(write(tmp_path, SET, nodes=nodes)).schema.node_columns == ("x", "y")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("nodes", "14", "heavy", "nodes.csv, line 4: mass is 'heavy'"),
        ("nodes", "14", "", "nodes.csv, line 4: mass is missing"),
        ("nodes", "C,13\n", "C,13\nb,n3,C,1\n", "line 7: node 'n3' is listed twice"),
        ("edges", "n3,n2", "n3,x", "edges.csv, line 4: target is 'x', which is not a node"),
        ("edges", ",0.5", "", "edges.csv, line 4: 4 cells"),
        ("graphs", "test", "tset", "graphs.csv, line 3: split is 'tset'"),
        ("graphs", "b,no,test\n", "", "line 2: graph is 'b', which graphs.csv does not list"),
    ],
)
def test_a_bad_row_spoils_its_graph(tmp_path, name, old, new, message):
    write(tmp_path, SET, **{name: SET[f"{name}.csv"].replace(old, new)})
    with pytest.raises(DataError, match=f"1 of 2 graphs .*{message}.*--skip-bad"):
        load(tmp_path)
    data = load(tmp_path, skip_bad=True)
    assert (data.origin.names, list(data.origin.problems)) == (("a", "b"), [1])
    assert (data.sizes().tolist(), targets_of(data), data.field("row").tolist()) == ([2], [1], [0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edges": None}, "edges.csv: the file is missing"),
        ({"nodes": "id\n1\n"}, "no column is named graph"),
        ({"nodes": SET["nodes.csv"] + ",n9,C,1\n"}, "line 7: graph is missing"),
        ({"edges": "source,target\nn1,n2\n"}, "node ids repeat"),
        ({"edges": SET["edges.csv"] + "c,1,2,1,1\n"}, "line 5: graph is 'c', which has no nodes"),
        ({"graphs": SET["graphs.csv"] + "a,no,val\n"}, "line 4: graph 'a' is listed twice"),
    ],
)
def test_faults_that_skipping_cannot_mend(tmp_path, changes, message):
    with pytest.raises(DataError, match=message):
        load(write(tmp_path, SET, **changes), skip_bad=True)


def test_new_data_is_read_like_the_old(tmp_path):
    old = load(write(tmp_path / "old", SET, nodes=SET["nodes.csv"].replace(",N,", ",6,")))
    new = {
        "nodes.csv": "Mass,extra,KIND,node,graph\n3,1,6.0,v,g\n",
        "edges.csv": SET["edges.csv"][:32],
    }
    data = recoded(load(write(tmp_path / "new", new), like=old.schema), old.schema)
    assert (labels_of(data, "node"), data.whole.node_attr.tolist()) == ([(6,)], [[3]])
    assert data.schema.node_vocabularies == old.schema.node_vocabularies
    assert (data.whole.edge_attr.shape, data.y) == ((0, 1), None)
    write(tmp_path / "new", new, graphs="graph,toxic\ng,maybe\n")
    assert targets_of(load(tmp_path / "new", like=old.schema)) == ["maybe"]
    with pytest.raises(DataError, match="needs the column mass, but there are graph, node, kind"):
        load(write(tmp_path / "new", new, nodes="graph,node,kind\ng,v,C\n"), like=old.schema)


def test_one_graph(tmp_path):
    data = load_graph(write(tmp_path, ONE))
    assert content(data) == {
        "sizes": [3],
        "edges": [[0, 0, 1, 2], [1, 2, 0, 0]],
        "y": ["x", None, "y"],
        "node_attr": [[30], [41], [52]],
        "node_split": [0, -1, 2],
    }
    assert (data.origin.names, data.schema.targets) == (("bo", "NA", "007"), ("Class",))
    other = load_graph(tmp_path, targets="AGE")
    assert targets_of(other, "node_y") == [30, 41, 52]
    assert labels_of(other, "node") == [("bo",), ("NA",), ("007",)]
    write(tmp_path, {}, nodes="node,class,age,height\nz,w,9,1\n", edges="source,target\n")
    new = recoded(load_graph(tmp_path, like=data.schema), data.schema)
    assert (new.whole.node_attr.tolist(), new.whole.node_y.tolist()) == ([[9]], [2])


@pytest.mark.parametrize(
    "text",
    [
        "ann bo\nbo cy\n",
        "# who knows whom\nann\tbo\n\nbo\tcy",
        "Friends\n\nSource;Target\nann;bo\nbo;cy\n",
        ",to,from\n0,bo,ann\n1,cy,bo\n",
    ],
)
def test_edge_lists_with_text_ids(tmp_path, text):
    labels = saved(tmp_path, "labels.csv", "cy,red\nann,blue\n")
    data = load_graph(saved(tmp_path, "e.txt", text), labels=labels)
    assert data.origin.names == ("ann", "bo", "cy")
    assert edges_of(data.whole) == [(0, 1), (1, 0), (1, 2), (2, 1)]
    assert targets_of(data, "node_y") == ["blue", None, "red"]


@pytest.mark.parametrize(
    ("edges", "labels", "message"),
    [
        ("person,friend\nann,bo\nbo,cy\n", None, "line 1: person, friend may be a header or a row"),
        ("ann,bo\nbo,cy\n", "person,team\nann,red\n", "line 1: person may be a header"),
        ("1 2\n2 3\n3 1\nTotal 3\n", None, "line 4: source is 'Total'"),
        ("1 2\n2 3\n", "1 0\nmean 0\n2 1\n", "line 2: node is 'mean'"),
        ("#REF!,2\n2,3\n3,1\n", None, "line 1: source is '#REF!'"),
        ("1,2\n2,3\n3\n", None, "line 3: 1 cells"),
    ],
)
def test_unclear_edge_lists(tmp_path, edges, labels, message):
    with pytest.raises(DataError, match=message):
        load_graph(saved(tmp_path, "e", edges), labels=labels and saved(tmp_path, "y", labels))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("1.000000000000000000e+00 1e+05\n2.0 1\n", ("1", "2", "100000")),
        ("#a,b\nb,#c\n#c,#a\n", ("#a", "#c", "b")),
        ("0704.0010 0704.001\n0704.001 0704.1\n", ("0704.001", "0704.0010", "0704.1")),
    ],
)
def test_ids_that_look_like_something_else(tmp_path, text, names):
    data = load_graph(saved(tmp_path, "e", text))
    assert (data.origin.names, int(data.sizes("edge"))) == (names, 2 * text.count("\n"))


def test_pairs_of_nodes(tmp_path):
    pairs = load_pairs(saved(tmp_path, "p", "007 NA\nbo 007\nbo 7\n"))
    assert pairs == [("007", "NA"), ("bo", "007"), ("bo", "7")]


def test_names_and_coordinates_are_no_classes(tmp_path):
    nodes = "Id,Label,y\n" + "".join(f"{i},person {i},{i}.5\n" for i in range(30))
    data = load_graph(write(tmp_path, {}, nodes=nodes, edges="Source,Target\n0,1\n"))
    assert (data.schema.classes, data.schema.node_columns) == (None, ())


NAMES = st.text('ab ,;"#é0', min_size=1, max_size=4).map(lambda text: f"n{text}.")


@given(data=st.data(), delimiter=st.sampled_from(",;\t"))
def test_round_trip_through_pandas(tmp_path_factory, data, delimiter):
    import pandas as pd

    graphs = data.draw(st.dictionaries(NAMES, st.sets(NAMES, min_size=1, max_size=4), min_size=1))
    masses = st.integers(-99, 99).map(lambda quarters: quarters / 4)
    nodes = [(g, v, data.draw(masses)) for g, own in graphs.items() for v in sorted(own)]
    pairs = [(g, u, v) for g, u, _ in nodes for v in sorted(graphs[g])]
    edges = data.draw(st.lists(st.sampled_from(pairs), max_size=8))
    folder, options = tmp_path_factory.mktemp("set"), {"sep": delimiter}
    options["decimal"] = "," if delimiter == ";" else "."
    pd.DataFrame(nodes, columns=["graph", "id", "mass"]).to_csv(folder / "nodes.csv", **options)
    pd.DataFrame(edges, columns=["graph", "src", "dst"]).to_csv(folder / "edges.csv", **options)

    found = load(folder, directed=True)
    assert found.origin.names == tuple(graphs)
    assert found.whole.node_attr.flatten().tolist() == [mass for *_, mass in nodes]
    named = [(*nodes[u][:2], nodes[v][1]) for u, v in found.whole.edge_index.T.tolist()]
    assert sorted(named) == sorted(edges)


@pytest.mark.parametrize("ids", ["10,11", "ann,bo"])
@pytest.mark.parametrize(
    "header", ["id,user_a,user_b", ",u,v", "Index,user,item", "row,protein1,protein2"]
)
def test_a_column_that_counts_the_rows_holds_no_nodes(tmp_path, header, ids):
    first, second = ids.split(",")
    path = saved(tmp_path, "e.csv", f"{header}\n0,{first},{second}\n1,{second},{first}\n")
    assert load_graph(path).origin.names == (first, second)
    assert load_pairs(path) == [(first, second), (second, first)]


def test_a_doubt_is_settled_by_the_users_word(tmp_path):
    edges = saved(tmp_path, "e.csv", "day,buyer,seller\n1,10,11\n2,11,12\n3,12,13\n4,13,14\n")
    with pytest.raises(DataError, match="columns are day, buyer, seller; say which with columns="):
        load_graph(edges)
    words = "seller=source,buyer=target,day=ignore"
    data = load_graph(edges, columns=words, directed=True)
    assert (edges_of(data.whole)[0], data.schema.edge_columns) == ((1, 0), ())
    assert content(load_graph(edges, like=data.schema)) == content(data)
    labels = saved(
        tmp_path, "y", "id,user,class\n" + "".join(f"{i},{14 - i},{i % 2}\n" for i in range(5))
    )
    with pytest.raises(DataError, match="any of id, user could hold"):
        load_graph(edges, labels=labels, columns=words)
    found = load_graph(edges, labels=labels, columns=f"{words},user=node")
    assert targets_of(found, "node_y") == [0, 1, 0, 1, 0]


@pytest.mark.parametrize("labels", ["GENE1,a\nGENE2,b\n", "gene1,a\nGENE2,b\n"])
def test_files_that_do_not_meet_are_refused(tmp_path, labels):
    edges = saved(tmp_path, "e", "source,target\ngene1,gene2\n")
    with pytest.raises(DataError, match=r"such as 'GENE\d', but .* such as 'gene\d'"):
        load_graph(edges, labels=saved(tmp_path, "y", "node,class\n" + labels))


def test_long_ids(tmp_path):
    ids = "12", "1453996033835593725", "1453996033835593726", "99999999999999999999999"
    for count in (3, 4):
        text = "".join(f"{ids[0]},{other}\n" for other in ids[1:count])
        assert set(load_graph(saved(tmp_path, "e", text)).origin.names) == set(ids[:count])
    with pytest.raises(DataError, match="has lost digits"):
        load_graph(saved(tmp_path, "e", "source,target\n12,1.45399603383559E+18\n"))


def test_timestamps_keep_their_digits(tmp_path):
    nodes = "node,time\n" + "".join(f"{i},{1700000000 + i}\n" for i in range(50))
    data = load_graph(write(tmp_path, {}, nodes=nodes, edges="source,target\n0,1\n"))
    assert data.whole.node_attr.flatten().tolist() == list(range(50))
    assert data.schema.offsets == {"node_attr": (1700000000,)}


def test_a_graph_may_have_no_nodes_but_a_total_is_no_graph(tmp_path):
    data = load(write(tmp_path, SET, graphs=SET["graphs.csv"] + "c,no,val\n"))
    assert (data.sizes().tolist(), targets_of(data)) == ([2, 3, 0], [1, 0, 0])
    with pytest.raises(DataError, match="graph is 'Total', which has no nodes"):
        load(write(tmp_path, SET, graphs=SET["graphs.csv"] + "Total,1,\n"))


def test_frames_and_marks_that_stand_with_the_nodes():
    import pandas as pd

    frames = {name[:-4]: pd.read_csv(io.StringIO(text)) for name, text in SET.items()}
    assert content(load(frames)) == CONTENT
    frames["nodes"] = frames["nodes"].merge(frames["graphs"])
    del frames["graphs"]["split"]
    assert content(load(frames)) == CONTENT
