"""Data sets by name, from a server on this machine that holds tiny stand-ins."""

import gzip
import io
import pickle
import socket
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
from torch_geometric import datasets

from gnnops.data import DataError, load, load_graph
from gnnops.data.formats import downloads
from gnnops.training.tasks import task_of
from tests.data.formats import test_tu
from tests.data.helpers import OGB, edges_of, labels_of, saved, targets_of


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def ogb_zip(files):
    return zipped({f"set/{n}.csv.gz": gzip.compress(t.encode()) for n, t in files.items() if t})


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        content = self.server.files.get(self.path)
        self.send_response(404 if content is None else 200)
        self.send_header("Content-Type", "application/octet-stream")
        self.send_header("Content-Length", len(content or b""))
        self.end_headers()
        return content or b""

    def do_GET(self):
        self.wfile.write(self.do_HEAD()[: self.server.breaks_after])

    def log_message(self, *arguments):
        """The tests check that nothing is printed."""


@pytest.fixture
def server(tmp_path, monkeypatch, capsys):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.requests, server.breaks_after = {}, [], None
    url, resolve = f"http://127.0.0.1:{server.server_port}", socket.getaddrinfo

    def only_here(host, *arguments, **options):
        assert host == "127.0.0.1", f"a test tried to reach {host}"
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_here)
    monkeypatch.setattr(datasets.TUDataset, "url", url)
    monkeypatch.setattr(datasets.Planetoid, "url", url)
    monkeypatch.setattr(datasets.ZINC, "url", f"{url}/molecules.zip?dl=1")
    monkeypatch.setattr(datasets.ZINC, "split_url", url + "/{}.index")
    monkeypatch.setattr(downloads, "OGB_URL", url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GNNOPS_DATA", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.shutdown()
    server.server_close()
    assert capsys.readouterr().out == ""


def serve_mutag(server):
    files = {f"MUTAG/MUTAG_{part}.txt": text for part, text in test_tu.FILES.items()}
    server.files["/MUTAG.zip"] = zipped(files)


def test_tu_is_downloaded_once(server):
    serve_mutag(server)
    assert test_tu.content("mutag") == test_tu.CONTENT
    server.requests.clear()
    assert load("MUTAG").name == "MUTAG"
    assert server.requests == []


def test_a_failed_download_leaves_nothing(server, tmp_path):
    for files, breaks_after in (({}, None), ({"/MUTAG.zip": b"<html>"}, None), (None, 200)):
        server.files, server.breaks_after = files or {}, breaks_after
        if files is None:
            serve_mutag(server)
        with pytest.raises(DataError, match="MUTAG: the download failed"):
            load("MUTAG")
        assert {path.name for path in (tmp_path / "cache").iterdir()} <= {".lock"}
    server.breaks_after = None
    assert len(load("MUTAG")) == 2


def test_paths_and_mistakes_need_no_network(server, tmp_path):
    test_tu.write(tmp_path / "NCI1")
    assert load("NCI1").name == "Toy"
    for read, name, message in (
        (load, "protiens", r"did you mean PROTEINS\?"),
        (load, "cora", "use load_graph"),
        (load_graph, "Citseer", r"did you mean CiteSeer\?"),
        (load_graph, "mutag", "a set of graphs"),
    ):
        with pytest.raises(DataError, match=message):
            read(name)
    assert server.requests == []


def test_the_cache_follows_xdg(monkeypatch, tmp_path):
    monkeypatch.delenv("GNNOPS_DATA", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert downloads.cache_folder() == tmp_path / "gnnops"


def test_zinc(server):
    def molecule(y):
        bonds = torch.tensor([[0, 2], [2, 0]])
        y = torch.tensor([y])
        return {
            "atom_type": torch.tensor([0, 3]),
            "bond_type": bonds,
            "logP_SA_cycle_normalized": y,
        }

    parts, content = ("train", "val", "test"), pickle.dumps(list(map(molecule, (0.5, 1.5, 2.5))))
    server.files["/molecules.zip?dl=1"] = zipped({f"molecules/{p}.pickle": content for p in parts})
    server.files |= {"/train.index": b"2,0\n", "/val.index": b"1\n", "/test.index": b"0\n"}
    data = load("zinc")
    assert targets_of(data) == [[2.5], [0.5], [1.5], [0.5]]
    assert data.field("split").tolist() == [0, 0, 1, 2]
    assert labels_of(data[:1], "node") == [(0,), (3,)]


def test_planetoid(server):
    x, y = np.arange(1008, dtype=np.float32).reshape(504, 2), np.eye(2)[np.arange(504) % 2]
    parts = {"x": x[:2], "y": y[:2], "allx": x[:502], "ally": y[:502], "tx": x[502:], "ty": y[502:]}
    parts["graph"] = {0: [503], 503: [0]}
    server.files = {f"/ind.cora.{name}": pickle.dumps(part) for name, part in parts.items()}
    server.files["/ind.cora.test.index"] = b"502\n503\n"
    data = load_graph("cora")
    assert data.whole.node_split.bincount().tolist() == [2, 500, 2]
    assert (edges_of(data.whole), data.whole.node_attr.tolist()) == (
        [(0, 503), (503, 0)],
        x.tolist(),
    )


@pytest.mark.parametrize(
    ("text", "y", "kind"),
    [
        ("0\n1\n0\n", [0, 1, 0], "classes"),
        (",,1.0\n0.0,1.0,\n,,\n", [[None, None, 1], [0, 1, None], [None] * 3], "multilabel"),
        ("-0.5\n2.0\n1.0\n", [[-0.5], [2], [1]], "regression"),
    ],
)
def test_ogb_sets(server, text, y, kind):
    server.files["/graphproppred/csv_mol_download/hiv.zip"] = ogb_zip(
        OGB | {"raw/graph-label": text}
    )
    data = load("ogbg-molhiv")
    assert (targets_of(data), data.schema.target_kind) == (y, kind)
    assert data.whole.edge_index.tolist() == [[0, 1, 4, 5], [1, 0, 5, 4]]
    assert labels_of(data, "edge") == [(0,), (0,), (3,), (3,)]
    assert (data.field("split").tolist(), labels_of(data, "node")[2]) == ([1, 2, 0], (5, 1))


def test_ogb_nodes(server):
    changes = {"num-node-list": "3\n", "num-edge-list": "2\n", "node-label": "4\n0\n4\n"}
    changes |= {"node-feat": "0.5\n1.0\n2.0\n", "edge-feat": None, "graph-label": None}
    files = OGB | {f"raw/{name}": text for name, text in changes.items()}
    server.files["/nodeproppred/arxiv.zip"] = ogb_zip(files)
    data = load_graph("ogbn-arxiv")
    assert (targets_of(data, "node_y"), data.whole.node_split.tolist()) == ([4, 0, 4], [1, 2, 0])
    assert data.whole.node_attr.tolist() == [[0.5], [1], [2]]


def test_an_ogb_count_is_checked_before_it_is_believed(tmp_path):
    files = OGB | {"raw/num-node-list": "2\n2000000000\n3\n", "raw/node-feat": None}
    with pytest.raises(DataError, match="2,000,000,005 nodes are announced"):
        load(saved(tmp_path, "set.zip", ogb_zip(files)))


@pytest.mark.parametrize(
    ("name", "metric"),
    [("esol", "rmse"), ("ogbg_mollipo", "rmse"), ("muv", "ap"), ("bace", "roc-auc"), ("own", None)],
)
def test_ogb_sets_bring_their_metric(tmp_path, name, metric):
    for stem, text in OGB.items():
        saved(tmp_path / name, f"{stem}.csv.gz", gzip.compress(text.encode()))
    assert task_of(load(tmp_path / name)).metric == (metric or "accuracy")
