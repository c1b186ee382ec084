"""`load` and `load_graph`: they find the reader for a source."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from gnnops.data import conform, generators, topological
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError, listing, require_one_graph
from gnnops.data.files import TABLE_ENDINGS, Folder
from gnnops.data.formats import networkx, ogb, packed, pyg
from gnnops.data.formats.downloads import KNOWN_GRAPHS, KNOWN_SETS, fetch, known_name
from gnnops.data.formats.exp import read_exp
from gnnops.data.formats.graph6 import read_graph6
from gnnops.data.formats.tu import read_tu
from gnnops.data.request import Request
from gnnops.data.schema import Origin, Schema, key_of
from gnnops.data.tables.cells import parse_id
from gnnops.data.targets import retargeted

Columns = Mapping[str, str] | str | None
ROLES = (
    *("smiles", "graph", "node", "source", "target", "split", "group", "link"),
    *("category", "attribute", "ignore"),
)
"""What `columns` can say of a column."""
GENERATORS: dict[str, Callable[[], Dataset]] = {
    "motifs": generators.motifs,
    "csl": generators.csl,
    "cycles": topological.cycles,
    "necklaces": topological.necklaces,
}
"""The names of the data sets that `load` makes itself."""


def _tables() -> Any:
    """Late, as it needs the extra `tables`."""
    from gnnops.data.tables import readers

    return readers


_MOLECULES = (*TABLE_ENDINGS[:4], ".smi", ".smiles", ".sdf")
_SMILES = re.compile(r"(?![./\\])(?:\[[^][]+\]|Cl|Br|[BCNOPSFIbcnops\d()=#$:/\\.%*-])+")
_BLOCK = 1 << 17  # the bytes of text in a chunk
_FORMATS: dict[tuple[str, ...], Callable[[Path, Request], Dataset]] = {
    (".g6", ".graph6"): read_graph6,
    (".txt",): lambda path, request: read_exp(path, request) or _tables().molecules(path, request),
    _MOLECULES: lambda *given: _tables().molecules(*given),
}


def load(
    source: Any,
    *,
    directed: bool = False,
    targets: str | Sequence[str] | None = None,
    target_kind: str | None = None,
    skip_bad: bool = False,
    columns: Columns = None,
    like: Schema | None = None,
) -> Dataset:
    """Packs graphs for training. What the user should hear of it is in the result's `notes`.

    Args:
        source: a path; a name in `GENERATORS` or `KNOWN_SETS`; a frame with a column of SMILES, or
            a dict of the frames "nodes", "edges" and "graphs"; a list of SMILES, RDKit molecules,
            NetworkX graphs or PyG `Data`; or a PyG or OGB data set. With `like`, also one SMILES.
        directed: take a file's edges as they are listed, not as undirected.
        targets: the target columns, as a list or between commas. An empty list takes none.
        target_kind: "classes", "multilabel" or "regression", in place of what the values suggest.
        skip_bad: leave out the rows of a table that cannot be read, and list them in `origin`.
        columns: the role of columns whose names leave a doubt, as in {"structure": "smiles"}.
        like: the `Schema` of a trained model. The data is read as the model's was, with the same
            options and feature columns, and with its targets as far as they are there.

    Raises:
        DataError: the source is missing, cut off, inconsistent or ambiguous.
    """
    request, words = _request(directed, targets, target_kind, skip_bad, like, columns)
    data = _read_set(source, request)
    if not len(data) and not (like and data.origin):
        raise DataError(f"{data.name}: there are no graphs")
    return _finished(data, request, words)


def load_in_chunks(
    source: Any, *, like: Schema, skip_bad: bool = False, columns: Columns = None
) -> Iterator[Callable[[], Dataset]]:
    """What `load` gives, in parts. Each is read when it is called, which another process may do.

    A large file of molecules and a mapped data set are never held whole.
    """
    request, words = _request(False, None, None, skip_bad, like, columns)
    path = (
        Path(source) if isinstance(source, str | os.PathLike) and os.path.isfile(source) else Path()
    )
    name = path.name.lower().removesuffix(".gz")
    large = name and path.stat().st_size > _BLOCK * (4 if name == path.name.lower() else 1)
    if (
        large
        and name.endswith(_MOLECULES)
        and name.split(".")[0] not in ("nodes", "edges", "graphs")
    ):
        for read in _tables().molecule_chunks(path, request, _BLOCK):
            yield lambda read=read: _finished(read(), request, words)  # type: ignore[misc]
        return
    data = load(source, like=like, skip_bad=skip_bad, columns=columns)
    for piece in _with_own_rows(data) if data.mapped else [data]:
        yield lambda piece=piece: piece  # type: ignore[misc]


def _with_own_rows(data: Dataset) -> Iterator[Dataset]:
    """The pieces. Each names its graphs as the whole does, and has its own bad rows."""
    if data.origin is None:
        origin = Origin("graph", range(len(data)), {})  # type: ignore[arg-type]
        data = data.with_field("row", torch.arange(len(data)), "graph").replaced(origin=origin)
    whole: Any = data.origin
    left, done = dict(whole.problems), 0
    for piece in data.pieces():
        end = (
            len(whole.names)
            if (done := done + len(piece)) == len(data)
            else int(piece.whole.row[-1])
        )
        own = {row: left.pop(row) for row in [row for row in left if row < end]}
        yield piece.replaced(origin=replace(whole, problems=own))


def load_graph(
    source: Any,
    *,
    labels: Any = None,
    features: Any = None,
    directed: bool = False,
    normalize: bool = False,
    targets: str | Sequence[str] | None = None,
    columns: Columns = None,
    like: Schema | None = None,
) -> Dataset:
    """A data set of one graph, for node classification or link prediction.

    Its field "node_y" holds each node's class, or -1; "node_split" holds 0 to 2 for the parts of
    a given split, or -1. `origin.names` are the node ids. Nodes without features are labelled
    with their own ids, so each learns a vector. `load` describes the other arguments.

    Args:
        source: a folder with nodes.csv and edges.csv, or a dict of such frames; an edge list, as a
            file or a frame; a name in `KNOWN_GRAPHS`; a NetworkX graph; or one graph from PyG.
        labels: for an edge list, a file or frame with an id and a class in each row.
        features: for an edge list, a file or frame with an id and its features in each row.
        normalize: scale each node's continuous features so that their magnitudes sum to 1.
        targets: the column, or NetworkX's node attribute, that holds the classes.
    """
    request, words = _request(directed, targets, None, None, like, columns)
    path = _path(source)
    lists = {k: v for k, v in (("labels", labels), ("features", features)) if v is not None}
    if _is_frame(source) or (path and path.is_file() and path.suffix.lower() != ".zip"):
        data = _tables().one_graph({"edges": source, **lists}, request)
    else:
        name = known_name(path, KNOWN_GRAPHS) if path and not path.exists() else None
        if lists:
            raise DataError("labels and features go with an edge list; this source has its own")
        data = fetch(name, request) if name else _read_graph(source, request, directed)
    bare = not any(data.schema.features("node")[:2])
    if bare and (like is None or not (like.node_attributes or like.node_columns)):
        ids = node_ids(data)
        if len(set(ids)) < len(ids):
            raise DataError(f"{data.name}: two nodes have ids that read alike, such as 1 and '1'")
        data = data.with_field("node_label", torch.arange(len(ids))[:, None], "node")
        data = data.with_schema(node_vocabularies=(ids,))
    return _finished(conform.normalized(data) if normalize else data, request, words)


def load_pairs(source: Any, columns: Columns = None, like: Schema | None = None) -> list[Any]:
    """The two node ids in each row of a file or frame, as they are written."""
    return _tables().pairs(source, _request(False, None, None, None, like, columns)[0])


def node_ids(data: Dataset) -> tuple[Any, ...]:
    """The ids of the nodes of one graph, as a file would give them."""
    return tuple(map(parse_id, data.origin.names) if data.origin else range(data.whole.num_nodes))


def _request(
    directed: bool, targets: Any, kind: Any, skip_bad: Any, like: Schema | None, columns: Columns
) -> tuple[Request, dict[str, str]]:
    if not (like is None or isinstance(like, Schema)):
        raise TypeError(f"like must be a Schema, such as model.schema, not {type(like).__name__}")
    if isinstance(columns, str):
        columns = dict(part.rpartition("=")[::2] for part in columns.split(","))
    words = {key_of(name): role.strip().lower() for name, role in (columns or {}).items()}
    if "" in words or not set(words.values()) <= set(ROLES):
        raise ValueError(f"columns takes NAME=ROLE, where the roles are {', '.join(ROLES)}")
    reading = like.reading if like else {}
    directed, known = directed or reading.get("directed", False), dict(reading.get("columns", ()))
    if not (targets is None or isinstance(targets, str)):  # a frame's columns may be numbered
        targets = list(map(str, targets)) if isinstance(targets, Iterable) else [str(targets)]
    return Request(directed, targets, kind, skip_bad, like, words | known | words), words


def _finished(data: Dataset, request: Request, words: dict[str, str]) -> Dataset:
    if unmet := [key for key in words if key not in request.met]:
        known = f"there are {listing(sorted(request.met))}" if request.met else "it is no table"
        raise DataError(f"{data.name}: there is no column {unmet[0]!r}; {known}")
    data = data.with_reading(columns=tuple(request.columns.items())) if request.columns else data
    if request.like is None:
        return data
    return conform.with_features_of(conform.repeated(data, request.like), request.like)


def _path(source: Any) -> Path | None:
    return Path(source).expanduser() if isinstance(source, (str, os.PathLike)) else None


def _is_frame(source: Any) -> bool:
    return hasattr(type(source), "columns") or hasattr(type(source), "column_names")


def _is_smiles(source: Any, request: Request) -> bool:
    """For a model of molecules, a text that is neither a file nor a name, nor looks like a path."""
    if not (
        isinstance(source, str) and request.like and "hybridization" in request.like.node_columns
    ):
        return False
    named = source.lower() in map(str.lower, (*GENERATORS, *KNOWN_SETS))
    return not (named or os.path.exists(source)) and bool(_SMILES.fullmatch(source))


def _read_set(source: Any, request: Request) -> Dataset:
    if isinstance(source, Dataset):
        return retargeted(source, request)
    if _is_smiles(source, request):
        return _tables().molecules([source], request)
    if path := _path(source):
        return _read_path(path, request)
    if hasattr(source, "to_data_list"):
        source = source.to_data_list()
    if _is_frame(source):
        return _tables().molecules(source, request)
    if isinstance(source, dict):
        return _tables().graph_set(source, request)
    single = networkx.is_networkx(source) or pyg.is_pyg(source)
    items = list(source) if isinstance(source, Iterable) and not single else [source]
    if all(map(networkx.is_networkx, items)):
        return networkx.from_networkx(items, request=request)
    if all(map(pyg.is_pyg, items)):
        return pyg.set_from_pyg(items, source, request)
    present = [item for item in items if item is not None and item == item]
    if present and all(isinstance(item, str) or hasattr(item, "GetNumAtoms") for item in present):
        return _tables().molecules(items, request)
    kinds = ", ".join(sorted({type(item).__name__ for item in items}))
    raise TypeError(f"source must be a path, a name, a frame, molecules or graphs, not {kinds}")


def _read_path(path: Path, request: Request) -> Dataset:
    if not path.exists():
        name = known_name(path, (*GENERATORS, *KNOWN_SETS))
        return (
            retargeted(GENERATORS[name](), request) if name in GENERATORS else fetch(name, request)
        )
    name = path.name.lower()
    if packed.is_packed(path):
        return retargeted(packed.read_packed(path), request)
    if path.is_dir() or name.endswith(".zip"):
        folder = Folder(path)
        if folder.table("nodes") or folder.table("edges"):
            return _tables().graph_set(folder, request)
        return ogb.read_set(folder, request) if ogb.is_ogb(folder) else read_tu(folder, request)
    if name.endswith("_a.txt"):
        return read_tu(Folder(path.parent, deep=False), request, path.name)
    if name in (stem + end for stem in ("nodes", "edges", "graphs") for end in TABLE_ENDINGS):
        if (folder := Folder(path.parent, deep=False)).table("nodes"):
            return _tables().graph_set(folder, request)
        if name.startswith("edges"):
            raise DataError(f"{path}: an edge list goes with load_graph (--task node or link)")
    for endings, read in _FORMATS.items():
        if name.removesuffix(".gz").endswith(endings):
            return read(path, request)
    known = ", ".join(ending for endings in _FORMATS for ending in endings)
    raise DataError(f"{path}: unknown format; expected a folder, a zip, or {known}")


def _read_graph(source: Any, request: Request, directed: bool) -> Dataset:
    if path := _path(source):
        if packed.is_packed(path):
            require_one_graph(path, len(data := packed.read_packed(path)))
            return data
        if ogb.is_ogb(source := Folder(path)):
            return ogb.read_graph(source, request)
        if not source.table("nodes"):
            wanted = "an edge list, or a folder with nodes.csv and edges.csv"
            raise DataError(f"{path}: node and link tasks take {wanted}, not a set of graphs")
    if isinstance(source, (Folder, dict)):
        return _tables().one_graph(source, request)
    if directed:
        raise DataError("directed goes with files; a PyG or NetworkX graph has its own directions")
    if networkx.is_networkx(source):
        return networkx.graph_from_networkx(source, request)
    if pyg.is_pyg(source):
        return pyg.graph_from_pyg(source, source, request)
    if not hasattr(source, "__len__") or not len(source) or not pyg.is_pyg(source[0]):
        kind = type(source).__name__
        raise TypeError(f"source must be a path, a name, or a NetworkX or PyG graph, not {kind}")
    require_one_graph(getattr(source, "name", "graphs"), len(source))
    return pyg.graph_from_pyg(source[0], source, request)
