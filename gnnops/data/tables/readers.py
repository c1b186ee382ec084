"""Opens the tables of a source, and hands them to what makes graphs of them."""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError
from gnnops.data.files import Folder, read_file
from gnnops.data.formats.sdf import from_molecules
from gnnops.data.request import Request
from gnnops.data.tables.chunks import molecule_tables
from gnnops.data.tables.files import from_file, from_frame
from gnnops.data.tables.graph_sets import read_graph_set
from gnnops.data.tables.molecules import read_molecules
from gnnops.data.tables.one_graph import read_one_graph, read_pairs
from gnnops.data.tables.table import Table


def molecules(source: Any, request: Request) -> Dataset:
    if isinstance(source, Path):
        return next(molecule_chunks(source, request, None))()
    listed = isinstance(source, list)
    table = from_molecules("molecules", source) if listed else from_frame(source, "molecules")
    return read_molecules(table, request)


def molecule_chunks(
    path: Path, request: Request, block: int | None
) -> Iterator[Callable[[], Dataset]]:
    for table in molecule_tables(path, request, block):
        yield partial(_read_late, table, request)


def _read_late(table: Callable[[], Table], request: Request) -> Dataset:
    return read_molecules(table(), request)


def graph_set(source: Folder | Mapping[str, Any], request: Request) -> Dataset:
    name, tables = _open_all(source, request, nodes="nodes", edges="edges", graphs="graphs")
    return read_graph_set(name, tables, request).with_reading(directed=request.directed)


def one_graph(source: Folder | Mapping[str, Any], request: Request) -> Dataset:
    if isinstance(source, Folder) or "nodes" in source:
        name, tables = _open_all(source, request, nodes="nodes", edges="edges")
    else:
        tables = _open_all(
            source, request, edges="edge list", labels="labels", features="features"
        )[1]
        name = tables["edges"].where
    data = read_one_graph(Path(name).name.split(".")[0], tables, request)
    return data.with_reading(directed=request.directed)


def pairs(source: Any, request: Request) -> list[tuple[str, str]]:
    return read_pairs(_open(source, "edge list", request), request)


def _open(source: Any, kind: str, request: Request) -> Table:
    if not isinstance(source, (str, os.PathLike)):
        return from_frame(source, kind)
    path = Path(source).expanduser()
    return from_file(str(path), read_file(path), kind, request)


def _open_all(source: Any, request: Request, **kinds: str) -> tuple[str, dict[str, Table]]:
    if isinstance(source, Folder):
        name, files = str(source.root.resolve()), {stem: source.table(stem) for stem in kinds}
        found = {s: from_file(*source.read(f), kinds[s], request) for s, f in files.items() if f}
    elif unknown := set(source) - set(kinds):
        raise DataError(f"the tables are {', '.join(kinds)}, not {unknown.pop()!r}")
    else:
        name, found = (
            "graphs",
            {stem: _open(one, kinds[stem], request) for stem, one in source.items()},
        )
    for stem in sorted({"nodes", "edges"} & set(kinds) - set(found)):
        raise DataError(f"{name}/{stem}.csv: the file is missing")
    return name, found
