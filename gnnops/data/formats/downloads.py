"""Data sets that are known by name, downloaded once into a cache."""

import difflib
import os
import shutil
import sys
import urllib.request
import zipfile
from collections.abc import Callable, Collection
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch

from gnnops._extras import require
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError
from gnnops.data.files import Folder
from gnnops.data.formats import ogb
from gnnops.data.formats.pyg import from_pyg, graph_from_pyg
from gnnops.data.formats.tu import read_tu
from gnnops.data.request import Request

_TU = (
    *("AIDS", "BZR", "BZR_MD", "COLLAB", "COX2", "COX2_MD", "DD", "DHFR", "DHFR_MD", "ENZYMES"),
    *("ER_MD", "FRANKENSTEIN", "IMDB-BINARY", "IMDB-MULTI", "MSRC_9", "MSRC_21", "MUTAG"),
    *("Mutagenicity", "NCI1", "NCI109", "PROTEINS", "PROTEINS_full", "PTC_FM", "PTC_FR", "PTC_MM"),
    *("PTC_MR", "REDDIT-BINARY", "REDDIT-MULTI-5K", "REDDIT-MULTI-12K", "Synthie"),
)
_MOLECULES = ("bace", "bbbp", "clintox", "esol", "freesolv", "hiv", "muv", "pcba", "sider")
_OGB = {
    f"ogbg-mol{name}": f"graphproppred/csv_mol_download/{name}.zip"
    for name in (*_MOLECULES, "tox21", "toxcast")
} | {
    "ogbg-mollipo": "graphproppred/csv_mol_download/lipophilicity.zip",
    "ogbn-arxiv": "nodeproppred/arxiv.zip",
}
_PLANETOID = ("Cora", "CiteSeer", "PubMed")
OGB_URL = "https://snap.stanford.edu/ogb/data"

KNOWN_SETS = (*_TU, "ZINC", *(name for name in _OGB if name.startswith("ogbg")))
"""The names that `load` downloads."""
KNOWN_GRAPHS = (*_PLANETOID, "ogbn-arxiv")
"""The names that `load_graph` downloads."""


def known_name(path: Path, names: Collection[str]) -> str:
    """Which of `names` a path that does not exist stands for."""
    known, typed = {_plain(name): name for name in names}, _plain(str(path))
    if typed in known:
        return known[typed]
    if typed in map(_plain, KNOWN_GRAPHS):
        raise DataError(f"{path} is one graph; use load_graph (--task node or link)")
    if typed in map(_plain, KNOWN_SETS):
        raise DataError(f"{path} is a set of graphs, but node and link tasks take one graph")
    near = difflib.get_close_matches(typed, known, 1)
    advice = f"; did you mean {known[near[0]]}?" if near else ""
    raise DataError(f"{path}: no such file, folder or known data set{advice}")


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("GNNOPS_DATA") or home / "gnnops").expanduser()


def fetch(name: str, request: Request) -> Dataset:
    """A folder gets its name in the cache only after its content has been read once."""
    download, read = _recipe(name)
    folder = cache_folder() / name
    with redirect_stdout(sys.stderr):  # which `--json` needs to itself
        if not folder.exists():
            require("torch_geometric", "pyg")
            draft, lock = folder.with_name(f".{name}.partial"), require("filelock", "pyg").FileLock
            try:
                folder.parent.mkdir(parents=True, exist_ok=True)
                with lock(folder.with_name(".lock")):
                    shutil.rmtree(draft, ignore_errors=True)  # what a killed download left
                    if not folder.exists():  # or else another process was quicker
                        draft.mkdir()
                        download(draft)
                        read(draft, Request())
                        draft.rename(folder)
            except Exception as error:  # PyG's downloaders raise many kinds
                shutil.rmtree(draft, ignore_errors=True)
                cause = " ".join(f"{type(error).__name__}: {error}".split())
                raise DataError(f"{name}: the download failed ({cause})") from error
        return read(folder, request)


def _plain(name: str) -> str:
    return name.lower().replace("_", "-")


def _datasets() -> Any:
    return require("torch_geometric.datasets", "pyg")


def _recipe(name: str) -> tuple[Callable[[Path], Any], Callable[[Path, Request], Dataset]]:
    if name == "ZINC":
        return _download_zinc, _read_zinc
    if name in _PLANETOID:

        def planetoid(folder: Path) -> Any:
            return _datasets().Planetoid(str(folder), name)

        def read_planetoid(folder: Path, request: Request) -> Dataset:
            source = planetoid(folder)
            return graph_from_pyg(source[0], source, request)

        return planetoid, read_planetoid

    def download(folder: Path) -> None:
        url = (
            f"{OGB_URL}/{_OGB[name]}" if name in _OGB else f"{_datasets().TUDataset.url}/{name}.zip"
        )
        require("torch_geometric.io.fs", "pyg").cp(url, str(folder / f"{name}.zip"))

    read = read_tu if name in _TU else ogb.read_graph if name in KNOWN_GRAPHS else ogb.read_set
    return download, lambda folder, request: read(Folder(folder / f"{name}.zip"), request)


def _download_zinc(folder: Path) -> None:
    """These files are pickles, and PyG would fetch them without checking the certificate."""
    zinc = _datasets().ZINC
    print(f"Downloading {zinc.url}", file=sys.stderr)
    urllib.request.urlretrieve(zinc.url, archive := folder / "molecules.zip")
    with zipfile.ZipFile(archive) as members:
        members.extractall(folder)
    archive.unlink()
    raw = (folder / "molecules").rename(folder / "raw")
    for part in ("train", "val", "test"):
        urllib.request.urlretrieve(zinc.split_url.format(part), raw / f"{part}.index")


def _read_zinc(folder: Path, request: Request) -> Dataset:
    parts = [_datasets().ZINC(str(folder), True, part) for part in ("train", "val", "test")]
    data = from_pyg([item for part in parts for item in part], request, "ZINC", "regression")
    split = torch.repeat_interleave(torch.tensor(list(map(len, parts))))
    return data.with_field("split", split, "graph")
