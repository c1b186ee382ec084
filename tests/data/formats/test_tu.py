import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnnops.data import DataError, load

# A triangle and an edge.
FILES = {
    "A": "1, 2\n2, 1\n2, 3\n3, 2\n1, 3\n3, 1\n4, 5\n5, 4\n",
    "graph_indicator": "1\n1\n1\n2\n2\n",
    "graph_labels": "1\n-1\n",
    "node_labels": "0\n5\n5\n2\n0\n",
    "node_attributes": "0.5, 1\n1.5, 2\n2.5, 3\n3.5, 4\n4.5, 5\n",
    "edge_labels": "0\n0\n1\n1\n0\n0\n1\n1\n",
}
CONTENT = {
    "ptr": [0, 3, 5],
    "edge_index": [[0, 0, 1, 1, 2, 2, 3, 4], [1, 2, 0, 2, 0, 1, 4, 3]],
    "edge_label": [[0], [0], [0], [1], [0], [1], [1], [1]],
    "node_label": [[0], [2], [2], [1], [0]],
    "node_attr": [[0.5, 1], [1.5, 2], [2.5, 3], [3.5, 4], [4.5, 5]],
    "y": [1, 0],
}


def write(folder, rename=str, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    for part, text in (FILES | changes).items():
        if text is not None:
            (folder / rename(f"Toy_{part}.txt")).write_bytes(text.encode())
    return folder


def zipped(folder):
    with zipfile.ZipFile(folder / "toy.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for part, text in FILES.items():
            archive.writestr(f"Toy/Toy_{part}.txt", text)
        archive.writestr("__MACOSX/Toy/._Toy_A.txt", b"\0\5")
    return folder / "toy.zip"


def content(source, **options):
    batch = load(source, **options).whole
    return {name: getattr(batch, name).tolist() for name in CONTENT}


def test_folder_zip_and_file(tmp_path):
    raw = write(tmp_path / "Toy" / "raw")
    for source in (raw, raw.parent, raw / "Toy_A.txt", zipped(tmp_path)):
        assert content(source) == CONTENT
    assert (load(raw).name, load(raw).schema.classes) == ("Toy", (-1, 1))


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(", ", "\t").rstrip(),
        lambda text: text.replace(", ", ","),
        lambda text: text.replace(", ", ";").replace(".", ","),
        lambda text: text.replace("\n", "\n\n , \n"),
        lambda text: "Export of 2 graphs\n\nfirst, second\n" + text,
        lambda text: "# x; y\tz\n" + text.replace(", ", ","),
        lambda text: "2024 export\n" + text,
        lambda text: '"' + text.replace(", ", '","').replace("\n", '"\n"')[:-1],
    ],
)
def test_files_as_people_save_them(tmp_path, resave):
    changes = {part: resave(text) for part, text in FILES.items()}
    assert content(write(tmp_path, str.upper, **changes)) == CONTENT


def test_edges_listed_twice_or_in_one_direction(tmp_path):
    assert (
        content(write(tmp_path, A=FILES["A"] * 2, edge_labels=FILES["edge_labels"] * 2)) == CONTENT
    )
    write(tmp_path, A="1, 2\n3, 2\n1, 3\n4, 5\n", edge_labels="0\n1\n0\n1\n")
    assert content(tmp_path) == CONTENT
    assert content(tmp_path, directed=True)["edge_index"] == [[0, 0, 2, 3], [1, 2, 1, 4]]


def test_nodes_in_any_order(tmp_path):
    absent = dict.fromkeys(["node_attributes", "edge_labels"])
    data = load(write(tmp_path, A="1, 3\n2, 5\n", graph_indicator="2\n1\n2\n1\n1\n", **absent))
    assert data.whole.edge_index.tolist() == [[0, 2, 3, 4], [2, 0, 4, 3]]
    assert data.whole.node_label.flatten().tolist() == [2, 1, 0, 0, 2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"A": None}, "Toy_A.txt: the file is missing"),
        ({"graph_indicator": None}, "Toy_graph_indicator.txt: the file is missing"),
        ({"graph_indicator": ""}, "Toy_graph_indicator.txt: it lists no nodes"),
        ({"graph_indicator": "1\n1\n1\n3\n3\n"}, "2 rows, but .* has 3 graphs"),
        ({"graph_indicator": "1\n1\n1\n2\n"}, "line 7: 5 is not a node: Toy_graph_indicator.txt"),
        ({"A": FILES["A"][:-3]}, "Toy_A.txt, line 8: 1 value.*cut off"),
        ({"A": FILES["A"][:-5]}, "Toy_A.txt, line 7: this edge has no reverse"),
        ({"A": "", "edge_labels": None}, "Toy_A.txt: it lists no edges"),
        ({"A": "1, n/a\n2, 3\n4, 5\n"}, "Toy_A.txt, line 1: '1, n/a' is not two nodes"),
        ({"A": "0, 1\n"}, "Toy_A.txt, line 1: 0 is not a node"),
        ({"A": "1, 2\n\n3, 4\n"}, "Toy_A.txt, line 3: 4 is in another graph"),
        ({"A": "1, 2, 3\n"}, "expected 2 value"),
        ({"graph_labels": "1\n"}, "Toy_graph_labels.txt: 1 rows, but .* has 2 graphs"),
        ({"node_labels": "0\n5\nC\n2\n0\n"}, "Toy_node_labels.txt, line 3: 'C' is not a number"),
        ({"node_labels": "0\n5\n0.5\n2\n0\n"}, "line 3: 0.5 is not a whole number"),
        ({"node_attributes": "1\n2\nnan\n4\n5\n"}, "line 3: nan is not a finite"),
        ({"edge_labels": "0\n"}, "Toy_edge_labels.txt: 1 rows, but Toy_A.txt has 8"),
    ],
)
def test_faults_name_the_file_and_the_cause(tmp_path, changes, message):
    with pytest.raises(DataError, match=message):
        load(write(tmp_path, **changes))


def test_edges_cut_off_between_graphs(tmp_path):
    files = dict.fromkeys(FILES) | {
        "A": "1, 2\n2, 1\n",
        "graph_indicator": "1\n1\n2\n2\n3\n3\n4\n4",
    }
    with pytest.raises(DataError, match="graphs 2 to 4 have no edges"):
        load(write(tmp_path, **files))
    assert len(load(tmp_path, directed=True)) == 4


def test_cut_off_zip(tmp_path):
    archive = zipped(tmp_path)
    archive.write_bytes(archive.read_bytes()[:-30])
    with pytest.raises(DataError, match=r"toy\.zip: the zip is cut off"):
        load(archive)


@given(
    part=st.sampled_from(list(FILES)),
    at=st.integers(0, 40),
    noise=st.text("0123,.-e \n;x#", max_size=4),
)
def test_damage_gives_data_or_one_line(tmp_path_factory, part, at, noise):
    damaged = FILES[part][:at] + noise + FILES[part][at + 2 :]
    try:
        data = load(write(tmp_path_factory.mktemp("tu"), **{part: damaged}))
    except DataError as error:
        assert "Toy_" in str(error) and "\n" not in str(error)
    else:
        assert data.sizes().sum() == 5


def test_skipped_numbers_are_graphs_with_no_nodes(tmp_path):
    data = load(write(tmp_path, graph_indicator="1\n1\n1\n3\n3\n", graph_labels="1\n7\n-1\n7\n"))
    assert (data.sizes().tolist(), data.y.tolist()) == ([3, 0, 2, 0], [1, 2, 0, 2])
    with pytest.raises(DataError, match="3 rows, but"):  # the first may be a header
        load(write(tmp_path, graph_labels="0\n1\n-1\n"))
