"""The Open Graph Benchmark's raw CSV files (Hu et al., 2020), in their zip or unpacked.

The package `ogb` is not used: importing it contacts the internet, and it unpickles its caches.
"""

from typing import Any

import numpy as np
import torch

from gnnops.data.columns import Integers
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError, require_one_graph
from gnnops.data.files import Folder
from gnnops.data.pack import pack, undirected
from gnnops.data.pyg import OGB_PARTS, features_of, split_of, with_node_classes
from gnnops.data.request import Request
from gnnops.data.tables import Table, read_table
from gnnops.data.targets import array_targets, with_targets


def is_ogb(folder: Folder) -> bool:
    return folder.find("num-node-list.csv.gz") is not None


def read_ogb_set(folder: Folder, request: Request) -> Dataset:
    data = _graphs(folder, request)
    labels = _table(folder, "graph-label", len(data), gaps=True)
    if labels is None:
        raise DataError(f"{folder.root}: it has no graph-label.csv.gz; see load_graph (--task)")
    data = with_targets(data, array_targets(labels.where, _typed(labels), request))
    return _with_split(data, folder, "split", "graph", len(data))


def read_ogb_graph(folder: Folder, request: Request) -> Dataset:
    data = _graphs(folder, request)
    require_one_graph(folder.root, len(data))
    nodes = int(data.sizes())
    labels = _table(folder, "node-label", nodes, gaps=True)
    data = with_node_classes(data, labels and torch.from_numpy(_typed(labels)), request)
    return _with_split(data, folder, "node_split", "node", nodes)


def _graphs(folder: Folder, request: Request) -> Dataset:
    edges = _required(folder, "edge")
    ends = edges.integers(2)
    sizes = _counts(_required(folder, "num-node-list"))
    counts = _counts(_required(folder, "num-edge-list", len(sizes)))
    if counts.sum() != len(ends):
        raise edges.error(f"{len(ends)} rows, but num-edge-list has {counts.sum()} edges")
    edges.require((ends >= 0) & (ends < sizes.repeat(counts)[:, None]), "is not in its graph")
    nodes = int(sizes.sum())
    x, edge_attr = _table(folder, "node-feat", nodes), _table(folder, "edge-feat", len(ends))
    if x is None and nodes > 2 * len(ends) + (1 << 20):
        raise DataError(f"{folder.root}: {nodes:,} nodes are announced, with no file to show them")
    index, order = ends.T + (sizes.cumsum() - sizes).repeat(counts), np.arange(len(ends))
    if not request.directed:
        index, order = undirected(index, nodes)
    return pack(
        folder.root.name.split(".")[0],
        torch.from_numpy(sizes),
        torch.from_numpy(index),
        **features_of("node", _features(x, slice(None)), "node-feat"),
        **features_of("edge", _features(edge_attr, order), "edge-feat"),
    )


def _table(folder: Folder, stem: str, rows: int | None = None, gaps: bool = False) -> Table | None:
    if (name := folder.find(f"{stem}.csv.gz")) is None:
        return None
    where, content = folder.read(name)
    if gaps:  # a missing target is an empty cell
        content = b"\n" + content.replace(b"\r", b"").replace(b'""', b"")
        for gap in (b",,", b",,", b"\n\n", b"\n\n", b"\n,", b",\n"):
            content = content.replace(gap, gap[:1] + b"nan" + gap[1:])
        content = content[1:]
    table = read_table(where, content)
    if rows not in (None, len(table)):
        raise table.error(f"{len(table)} rows, not {rows}; a file may be cut off")
    return table


def _required(folder: Folder, stem: str, rows: int | None = None) -> Table:
    if (table := _table(folder, stem, rows)) is None:
        raise DataError(f"{folder.root}: {stem}.csv.gz is missing")
    return table


def _counts(table: Table) -> Integers:
    counts = table.integers(1)
    table.require((counts >= 0) & (counts < 2**31), "is not a count")
    return counts[:, 0]


def _typed(table: Table) -> Any:
    """Integers if they are written as such, which is how OGB tells labels from quantities."""
    whole = not any(mark in table.text for mark in ".eEnN")
    return table.integers() if whole else table.values


def _features(table: Table | None, rows: Any) -> torch.Tensor | None:
    if not table:
        return None
    values = _typed(table)
    return torch.from_numpy((values if values.dtype == np.int64 else table.floats())[rows])


def _with_split(data: Dataset, folder: Folder, field: str, level: str, count: int) -> Dataset:
    tables = {part: _table(folder, part) for part in OGB_PARTS}
    parts = {part: table.integers(1) for part, table in tables.items() if table is not None}
    if not parts:
        return data
    return data.with_field(field, split_of(str(folder.root), parts, count), level)
