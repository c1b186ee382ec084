"""What tables of nodes and of edges have in common: their ids."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gnnops.data.columns import (
    Column,
    Integers,
    locator,
    parse_ids,
    repeats,
)
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError
from gnnops.data.files import Folder, read_file
from gnnops.data.pack import undirected
from gnnops.data.records import Names, Records, read_list, read_records
from gnnops.data.request import Request

GRAPH = ("graph", "graph_id", "graphid", "graph_idx", "graph_index", "graph_name")
NODE = ("node", "node_id", "nodeid", "id", "node_idx", "node_index", "node_name", "name")
SOURCE = ("source", "src", "from", "source_id", "src_id", "from_id", "node1", "node_1", "id_1")
TARGET = (
    *("target", "dst", "to", "target_id", "dst_id", "to_id", "node2", "node_2", "id_2"),
    *("dest", "destination"),
)


def table_names(*stems: str) -> list[str]:
    return [stem + kind + gz for stem in stems for kind in (".csv", ".tsv") for gz in ("", ".gz")]


def open_table(folder: Folder, stem: str, *layout: Names) -> Records:
    if (name := folder.find(*table_names(stem))) is None:
        raise DataError(f"{folder.root}/{stem}.csv: the file is missing")
    table = read_records(*folder.read(name), layout)
    if stem != "edges" and not len(table):
        raise DataError(f"{table.where}: there are no rows below the header")
    return table


def open_list(path: Path, *ids: Names) -> Records:
    table = read_list(str(path), read_file(path), ids)
    if not len(table) or len(table.columns) < 2:
        raise DataError(f"{path}: expected rows of two or more values, starting with a node id")
    return table


def id_keys(table: Records, level: str) -> set[str]:
    own = [NODE] if level == "node" else [SOURCE, TARGET]
    return {key for names in (GRAPH, *own) if (key := table.find(names))}


def unless_among(values: Sequence[object], fault: str) -> Callable[[object], str | None]:
    known = set(values)
    return lambda value: None if value in known else fault


def require_sound(table: Records, request: Request, rows: Sequence[int] | None = None) -> None:
    """For problems that leaving out a graph would not mend."""
    problems = table.problems if rows is None else {row: table.problems[row] for row in rows}
    replace(request, skip_bad=None).settle(table.where, problems, len(table), "rows")


def distinct_ids(table: Records, key: str, kind: str, request: Request) -> Column:
    ids = table.ids(key)
    bad = repeats(ids.codes).tolist() + ids.rows(lambda value: value is None)
    for row in bad:
        table.report(row, f"{kind} {ids.cell(row)!r} is listed twice")
    require_sound(table, request, bad)
    return ids


def directed_edges(
    ends: Integers, nodes: int, request: Request, notes: list[str]
) -> tuple[torch.Tensor, Integers]:
    """The directed edges, and the column of `ends` behind each."""
    if request.directed:
        return torch.from_numpy(np.ascontiguousarray(ends)), np.arange(ends.shape[1])
    edge_index, order = undirected(ends, nodes)
    if repeated := ends.shape[1] - np.count_nonzero(np.bincount(order)):
        notes.append(f"{repeated:,} edges repeat an earlier row, which alone counts")
    return torch.from_numpy(edge_index), order


def end_ids(edges: Records) -> list[Column]:
    return [edges.ids(edges.find(names) or "") for names in (SOURCE, TARGET)]


def located_ends(edges: Records, ids: Sequence[object], where: str) -> Integers:
    """[2, rows]: the positions in `ids` of the two nodes on each row."""
    ends = np.stack(list(map(locator(ids), end_ids(edges))))
    for column in end_ids(edges) if (ends < 0).any() else ():
        edges.check(column, unless_among(ids, f"which is not a node of {where}"))
    return ends


def node_ids(data: Dataset) -> list[Any]:
    """The ids of the nodes of one graph, as a file would give them."""
    names = data.origin.names if data.origin else map(str, range(data.whole.num_nodes))
    return parse_ids(Column.of("node", names)).cells()
