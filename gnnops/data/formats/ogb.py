"""The Open Graph Benchmark's raw CSV files (Hu et al., 2020), in their zip or unpacked.

The package `ogb` is not used: importing it contacts the internet, and it unpickles its caches.
"""

import re
from typing import Any

import numpy as np
import torch

from gnnops.data.columns import Integers
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError, require_one_graph
from gnnops.data.files import Folder
from gnnops.data.formats.numbers import Numbers
from gnnops.data.formats.pyg import OGB_PARTS, features_of, split_of, with_node_classes
from gnnops.data.pack import Features, pack, undirected
from gnnops.data.request import Request
from gnnops.data.targets import with_array

_RANKED = ("bace", "bbbp", "clintox", "hiv", "sider", "tox21", "toxcast")
METRICS = dict.fromkeys(_RANKED, "roc-auc") | {"muv": "ap", "pcba": "ap"}
METRICS |= dict.fromkeys(["esol", "freesolv", "lipo", "lipophilicity"], "rmse")
"""OGB's own, for each set of molecules."""


def is_ogb(folder: Folder) -> bool:
    return folder.find("num-node-list.csv.gz") is not None


def read_set(folder: Folder, request: Request) -> Dataset:
    data = _graphs(folder, request)
    labels = _table(folder, "graph-label", len(data), gaps=True)
    if labels is None:
        raise DataError(f"{folder.root}: it has no graph-label.csv.gz; see load_graph (--task)")
    path = f"{folder.root.resolve().name}/{folder.find('num-node-list.csv.gz')}".lower()
    if path.startswith("raw/"):
        path = folder.root.resolve().parent.name.lower()
    names = (word.removeprefix("mol") for word in re.findall(r"[a-z\d]+", path))
    metric = next(filter(None, map(METRICS.get, names)), None)
    kind = "regression" if metric == "rmse" else None
    data = with_array(data, labels.where, _typed(labels), request, kind).replaced(metric=metric)
    return _with_split(data, folder, "split", "graph", len(data))


def read_graph(folder: Folder, request: Request) -> Dataset:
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
    features = _features(x, slice(None)), _features(edge_attr, order)
    data = pack(folder.root.name.split(".")[0], sizes, index, *features, request.like)
    return data.with_reading(directed=request.directed)


def _table(
    folder: Folder, stem: str, rows: int | None = None, gaps: bool = False
) -> Numbers | None:
    if (name := folder.find(f"{stem}.csv.gz")) is None:
        return None
    where, content = folder.read(name)
    if gaps:  # a missing target is an empty cell
        content = b"\n" + content.replace(b"\r", b"").replace(b'""', b"")
        for gap in (b",,", b",,", b"\n\n", b"\n\n", b"\n,", b",\n"):
            content = content.replace(gap, gap[:1] + b"nan" + gap[1:])
        content = content[1:]
    table = Numbers(where, content)
    if rows not in (None, len(table)):
        raise table.error(f"{len(table)} rows, not {rows}; a file may be cut off")
    return table


def _required(folder: Folder, stem: str, rows: int | None = None) -> Numbers:
    if (table := _table(folder, stem, rows)) is None:
        raise DataError(f"{folder.root}: {stem}.csv.gz is missing")
    return table


def _counts(table: Numbers) -> Integers:
    counts = table.integers(1)
    table.require((counts >= 0) & (counts < 2**31), "is not a count")
    return counts[:, 0]


def _typed(table: Numbers) -> Any:
    """Integers if they are written as such, which is how OGB tells labels from quantities."""
    whole = not any(mark in table.text for mark in ".eEnN")
    return table.integers() if whole else table.values


def _features(table: Numbers | None, rows: Any) -> Features:
    if not table:
        return Features()
    if (values := _typed(table)).dtype != np.int64:
        return Features(table.floats()[rows])
    return features_of(torch.from_numpy(values[rows]), table.where)


def _with_split(data: Dataset, folder: Folder, field: str, level: str, count: int) -> Dataset:
    tables = {part: _table(folder, part) for part in OGB_PARTS}
    parts = {part: table.integers(1) for part, table in tables.items() if table is not None}
    if not parts:
        return data
    return data.with_field(field, split_of(str(folder.root), parts, count), level)
