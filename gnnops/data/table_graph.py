"""One graph from tables of its nodes and edges, or from an edge list."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from gnnops.data.columns import Column, Integers, positions, sorted_values
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError, require_one_graph
from gnnops.data.files import Folder
from gnnops.data.graph_tables import (
    GRAPH,
    NODE,
    SOURCE,
    TARGET,
    directed_edges,
    distinct_ids,
    end_ids,
    id_keys,
    located_ends,
    open_list,
    open_table,
    require_sound,
)
from gnnops.data.pack import pack
from gnnops.data.records import Records, key_of, listing
from gnnops.data.request import Request
from gnnops.data.roles import (
    read_features,
    read_split,
    read_targets,
    with_origin,
)
from gnnops.data.targets import with_targets


def read_one_graph(folder: Folder, request: Request) -> Dataset:
    """Reads nodes.csv and edges.csv. The nodes keep the order of their rows."""
    nodes, edges = open_table(folder, "nodes", NODE), open_table(folder, "edges", SOURCE, TARGET)
    if key := nodes.find(GRAPH):
        require_one_graph(folder.root, len(nodes.columns[key].values))
    ids = distinct_ids(nodes, nodes.find(NODE) or "", "node", request)
    name = folder.root.resolve().name.split(".")[0]
    return _one_graph(name, ids.cells(), edges, nodes, None, request)


def read_edge_list(
    path: Path, labels: Path | None, features: Path | None, request: Request
) -> Dataset:
    """The nodes are those that any of the files names, in the order of their ids."""
    edges = open_list(path, SOURCE, TARGET)
    classes, nodes = (open_list(file, NODE) if file else None for file in (labels, features))
    columns = end_ids(edges)
    for table in filter(None, (classes, nodes)):
        columns.append(distinct_ids(table, table.find(NODE) or "", "node", request))
    named = set().union(*(column.values for column in columns)) - {None}
    if nodes is None and len(named) / 2 < list(map(type, named)).count(int) < len(named):
        # Nothing else would show a typing error or a line of totals.
        for table, column in zip((edges, edges, classes or edges), columns, strict=False):
            table.check(column, _unless_whole)
    require_sound(edges, request)
    require_sound(classes or edges, request)
    _require_no_header(edges, columns[:2], columns)
    for table, own in zip(filter(None, (classes, nodes)), columns[2:], strict=True):
        _require_no_header(table, [own], columns)
    ids = sorted_values(named)
    return _one_graph(path.name.split(".")[0], ids, edges, nodes, classes, request)


def _one_graph(
    name: str,
    ids: Sequence[object],
    edges: Records,
    nodes: Records | None,
    classes: Records | None,
    request: Request,
) -> Dataset:
    ends = located_ends(edges, ids, "the table of nodes")
    edge_features = read_features(edges, "edge", id_keys(edges, "edge"), request)
    require_sound(edges, request)
    notes = list(edge_features.notes)
    edge_index, order = directed_edges(ends, len(ids), request, notes)
    fields = edge_features.packed("edge", order)

    def rows_of(table: Records) -> Integers:
        rows = np.full(len(ids), -1)
        rows[positions(table.ids(table.find(NODE) or ""), ids)] = np.arange(len(table))
        return rows

    targets = split = None
    if (table := classes or nodes) is not None:
        # Beside x, y is a coordinate.
        place = {"y"} if "x" in table.columns and not (request.targets or request.like) else set()
        used = id_keys(table, "node") | place
        targets = read_targets(table, used, replace(request, target_kind="classes"), bool(classes))
        split, rows = read_split(table, request), rows_of(table)
        if targets is not None:
            y = torch.cat([targets.y, torch.tensor([-1])])[torch.from_numpy(rows)]
            targets = targets._replace(y=y)
        split = None if split is None else np.append(split, -1)[rows]
        require_sound(table, request)
    elif request.targets and request.like is None:
        raise DataError(f"{edges.where}: an edge list has no targets; give a file of labels")
    if nodes is not None:
        used = id_keys(nodes, "node") | set(map(key_of, targets.names if targets else ()))
        used -= {key for key in used if classes and key.startswith("column_")}
        used |= {"target", "class", "split"} | (set() if "x" in nodes.columns else {"y"})
        used |= {"label"} if classes else set()
        node_features = read_features(nodes, "node", used, request)
        require_sound(nodes, request)
        if (rows := rows_of(nodes)).min() < 0:
            raise DataError(f"{nodes.where}: node {ids[int(rows.argmin())]} has no features")
        fields |= node_features.packed("node", rows)
        notes = node_features.notes + notes

    data = with_targets(pack(name, torch.tensor([len(ids)]), edge_index, **fields), targets, "node")
    if split is not None:
        data = data.with_field("node_split", torch.from_numpy(split), "node")
    return with_origin(data.with_notes(*notes), "node", ids)


def _unless_whole(value: object) -> str | None:
    return None if isinstance(value, int) else "which is not a whole number, as most ids are"


def _require_no_header(table: Records, own: list[Column], every: list[Column]) -> None:
    """Among text ids, a header that is not recognised shows only as ids that never recur."""
    first = [column.cell(0) for column in own]
    if table.headed or len(table) < 2 or any(isinstance(value, int) for value in first):
        return
    uses = sum((positions(column, first) >= 0).sum() for column in every)
    if uses == len(set(first)):
        header = "source,target" if len(own) == 2 else "node"
        raise DataError(
            f"{table.where}, line {table.lines[0]}: {listing(first)} may be a header or a row; "
            f"start the file with a header that begins {header}"
        )
