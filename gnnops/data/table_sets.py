"""A set of graphs from tables of its nodes, edges and graphs."""

from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np
import torch

from gnnops.data.columns import Column, Integers, locator, positions, repeats
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError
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
    open_table,
    require_sound,
    table_names,
    unless_among,
)
from gnnops.data.pack import pack
from gnnops.data.records import Records
from gnnops.data.request import Request
from gnnops.data.roles import (
    GraphRows,
    read_features,
    with_origin,
)


def read_graph_set(folder: Folder, request: Request) -> Dataset:
    """Reads nodes.csv, edges.csv and, if it is there, graphs.csv."""
    nodes, edges = open_table(folder, "nodes", NODE), open_table(folder, "edges", SOURCE, TARGET)
    if (graph_key := nodes.find(GRAPH)) is None:
        raise DataError(
            f"{nodes.where}: no column is named graph; for the nodes or links of one graph, "
            "use load_graph (--task node or link)"
        )
    members = nodes.ids(graph_key)
    names, problems = members.present(), dict[int, str]()
    graphs = rows = None
    if folder.find(*table_names("graphs")):
        graphs = open_table(folder, "graphs", (*GRAPH, "id", "name"))
        key = graphs.find((*GRAPH, "id", "name")) or ""
        listed = distinct_ids(graphs, key, "graph", request)
        names = list(dict.fromkeys(listed.cells() + names))
        if request.like is None:
            nodes.check(members, unless_among(listed.values, "which graphs.csv does not list"))
            graphs.check(listed, unless_among(members.values, "which has no nodes"))
        rows = GraphRows(graphs, {key}, request)
    elif request.targets and request.like is None:
        raise DataError(f"{folder.root}: the targets belong in graphs.csv, which is missing")

    graph_of = positions(members, names)
    ends, edge_graph = _link(nodes, edges, graph_of, names)
    about_graphs = {"y", "target", "class", *(graphs.columns if graphs else ())}
    features = []
    for table, level, owner in ((nodes, "node", graph_of), (edges, "edge", edge_graph)):
        used = id_keys(table, level) | {
            key for key in about_graphs & set(table.columns) if _is_copy(table.columns[key], owner)
        }
        features.append(read_features(table, level, used, request))
    owners = [(nodes, graph_of), (edges, edge_graph)]
    for table, owner in ([(graphs, graphs.rows)] if graphs else []) + owners:
        file = PurePosixPath(table.where).name
        require_sound(table, request, [row for row in table.problems if owner[row] < 0])
        for row in sorted(table.problems):
            problems.setdefault(int(owner[row]), f"{file}, {table.problems[row]}")
    sizes = np.bincount(graph_of, minlength=len(names))
    for empty in np.flatnonzero(sizes == 0).tolist():
        problems.setdefault(empty, f"graph {names[empty]}: it has no nodes")
    notes = request.settle(str(folder.root), problems, len(names), "graphs")

    kept = ~np.isin(np.arange(len(names)), list(problems))
    node_rows = np.flatnonzero(kept[graph_of])
    node_rows = node_rows[np.argsort(graph_of[node_rows], kind="stable")]
    edge_rows = np.flatnonzero(kept[edge_graph])
    edge_rows = edge_rows[np.argsort(edge_graph[edge_rows], kind="stable")]
    number = np.empty(len(nodes), np.int64)
    number[node_rows] = np.arange(len(node_rows))
    edge_index, order = directed_edges(number[ends[:, edge_rows]], len(node_rows), request, notes)
    data = pack(
        folder.root.resolve().name.split(".")[0],
        torch.from_numpy(sizes[kept]),
        edge_index,
        **features[0].packed("node", node_rows),
        **features[1].packed("edge", edge_rows[order]),
    )
    # Under `like`, graphs.csv may lack graphs, and then has no say.
    if rows is not None and not kept[len(graphs or ()) :].any():
        data = rows.attach(data, np.flatnonzero(kept))
    data = data.with_notes(*features[0].notes, *features[1].notes, *notes)
    return with_origin(data, "graph", names, problems)


def _link(
    nodes: Records, edges: Records, graph_of: Integers, names: Sequence[object]
) -> tuple[Integers, Integers]:
    """The rows of the two nodes of each edge, and its graph or -1."""
    ids = nodes.ids(nodes.find(NODE) or "")
    graph_key, count = edges.find(GRAPH), len(ids.values) + 1
    if graph_key is None and len(edges) and len(ids.values) < len(nodes):
        raise DataError(f"{edges.where}: node ids repeat, so the edges need a column named graph")
    scope = np.zeros(len(edges), np.int64)
    if graph_key is not None:
        scope = positions(listed := edges.ids(graph_key), names)
        edges.check(listed, unless_among(names, "which has no nodes"))
    keys = ids.codes + (graph_of * count if graph_key or not len(edges) else 0)
    for row in repeats(keys).tolist():
        nodes.report(row, f"node {ids.cell(row)!r} is listed twice")
    order, locate, ends = np.argsort(keys), locator(ids.values), []
    for column in end_ids(edges):
        wanted = locate(column) + scope * count
        rows = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
        ends.append(np.where(keys[rows] == wanted, rows, -1))
        for row in np.flatnonzero(ends[-1] < 0).tolist():
            edges.report(row, f"{column.name} is {column.cell(row)!r}, which is not a node of it")
    if graph_key is not None:
        return np.stack(ends), scope
    sources, targets = (np.append(graph_of, -1)[rows] for rows in ends)
    for row in np.flatnonzero(sources != targets).tolist():
        edges.report(row, "the edge joins two graphs")
    return np.stack(ends), np.where(sources < 0, targets, sources)


def _is_copy(column: Column, owner: Integers) -> bool:
    """Whether a column has one value for each graph, as a target merged into the table has."""
    return len(np.unique(owner * len(column.values) + column.codes)) == len(np.unique(owner))
