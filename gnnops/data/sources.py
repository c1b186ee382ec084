"""`load`: finds the reader for a source."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from gnnops.data import generators, topological
from gnnops.data.adjacency_lists import read_adjacency_lists
from gnnops.data.conform import conform
from gnnops.data.dataset import Dataset, Schema
from gnnops.data.downloads import KNOWN_SETS, fetch, known_name
from gnnops.data.errors import DataError
from gnnops.data.files import Folder
from gnnops.data.graph6 import read_graph6
from gnnops.data.graph_tables import table_names
from gnnops.data.molecules import read_molecules
from gnnops.data.networkx import from_networkx, is_networkx
from gnnops.data.ogb import is_ogb, read_ogb_set
from gnnops.data.pyg import is_pyg, set_from_pyg
from gnnops.data.request import Request
from gnnops.data.table_sets import read_graph_set
from gnnops.data.targets import retargeted
from gnnops.data.tu import read_tu

GENERATORS: dict[str, Callable[[], Dataset]] = {
    "motifs": generators.motifs,
    "csl": generators.csl,
    "cycles": topological.cycles,
    "necklaces": topological.necklaces,
}
"""The names of the data sets that `load` makes itself."""

_READERS = {
    (".g6", ".graph6"): read_graph6,
    (".csv", ".tsv", ".smi", ".smiles"): read_molecules,
    (".txt",): read_adjacency_lists,
}


def load(
    source: Any,
    *,
    directed: bool = False,
    targets: str | Sequence[str] | None = None,
    target_kind: str | None = None,
    skip_bad: bool = False,
    like: Schema | None = None,
) -> Dataset:
    """Packs graphs for training. What the user should hear of it is in the result's `notes`.

    Args:
        source: a path (TU, graph6, EXP, a CSV of molecules, node and edge tables), a name in
            `GENERATORS` or `KNOWN_SETS`, a PyG or OGB data set or a list of `Data`, or NetworkX
            graphs with their targets in `graph.graph["y"]`.
        directed: take a file's edges as they are listed, not as undirected.
        targets: the target columns, as a list or between commas. An empty list takes none.
        target_kind: "classes", "multilabel" or "regression", in place of what the values suggest.
        skip_bad: leave out the rows of a table that cannot be read, and list them in `origin`.
        like: the `Schema` of a trained model. Its feature columns are read, in its roles and
            order, and so are its targets as far as they are there.

    Raises:
        DataError: the source is missing, cut off, inconsistent or ambiguous.
    """
    data = conform(_read(source, Request(directed, targets, target_kind, skip_bad, like)), like)
    return data.with_reading(directed=True) if directed else data


def _read(source: Any, request: Request) -> Dataset:
    if isinstance(source, Dataset):
        return retargeted(source, request)
    if isinstance(source, (str, os.PathLike)):
        return _read_path(Path(source).expanduser(), request)
    if hasattr(source, "to_data_list"):
        source = source.to_data_list()
    single = is_networkx(source) or is_pyg(source)
    items = list(source) if isinstance(source, Iterable) and not single else [source]
    if all(map(is_networkx, items)):
        return from_networkx(items, request=request)
    if all(map(is_pyg, items)):
        return set_from_pyg(items, source, request)
    kinds = ", ".join(sorted({type(item).__name__ for item in items}))
    raise TypeError(f"source must be a path, a name, or NetworkX or PyG graphs, not {kinds}")


def _read_path(path: Path, request: Request) -> Dataset:
    if not path.exists():
        name = known_name(path, (*GENERATORS, *KNOWN_SETS))
        return (
            retargeted(GENERATORS[name](), request) if name in GENERATORS else fetch(name, request)
        )
    name = path.name.lower()
    if path.is_dir() or name.endswith(".zip"):
        folder = Folder(path)
        if folder.find(*table_names("nodes")) or folder.find(*table_names("edges")):
            return read_graph_set(folder, request)
        return read_ogb_set(folder, request) if is_ogb(folder) else read_tu(folder, request)
    if name.endswith("_a.txt"):
        return read_tu(Folder(path.parent, deep=False), request, path.name)
    if name in table_names("nodes", "edges", "graphs"):
        if (folder := Folder(path.parent, deep=False)).find(*table_names("nodes")):
            return read_graph_set(folder, request)
        if name.startswith("edges"):
            raise DataError(f"{path}: an edge list goes with load_graph (--task node or link)")
    for endings, read in _READERS.items():
        if name.removesuffix(".gz").endswith(endings):
            return read(path, request)
    known = ", ".join(ending for endings in _READERS for ending in endings)
    raise DataError(f"{path}: unknown format; expected a folder, a zip, or {known}")
