"""A table of nodes and a table of edges, for one graph or, with a graph column, for many."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
import torch

from gnnops.data.columns import Column, Integers, locator, positions, repeats, sorted_values
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError
from gnnops.data.files import Folder, read_file
from gnnops.data.pack import pack, undirected
from gnnops.data.records import Names, Records, key_of, listing, read_list, read_records
from gnnops.data.request import Request
from gnnops.data.roles import (
    GraphRows,
    read_features,
    read_split,
    read_targets,
    with_origin,
)
from gnnops.data.targets import with_targets

_GRAPH = ("graph", "graph_id", "graphid", "graph_idx", "graph_index", "graph_name")
_NODE = ("node", "node_id", "nodeid", "id", "node_idx", "node_index", "node_name", "name")
_SOURCE = ("source", "src", "from", "source_id", "src_id", "from_id", "node1", "node_1", "id_1")
_TARGET = (
    *("target", "dst", "to", "target_id", "dst_id", "to_id", "node2", "node_2", "id_2"),
    *("dest", "destination"),
)


def table_names(*stems: str) -> list[str]:
    return [stem + kind + gz for stem in stems for kind in (".csv", ".tsv") for gz in ("", ".gz")]


def read_graph_set(folder: Folder, request: Request) -> Dataset:
    """Reads nodes.csv, edges.csv and, if it is there, graphs.csv."""
    nodes, edges = _open(folder, "nodes", _NODE), _open(folder, "edges", _SOURCE, _TARGET)
    if (graph_key := nodes.find(_GRAPH)) is None:
        raise DataError(
            f"{nodes.where}: no column is named graph; for the nodes or links of one graph, "
            "use load_graph (--task node or link)"
        )
    members = nodes.ids(graph_key)
    names, problems = members.present(), dict[int, str]()
    graphs = rows = None
    if folder.find(*table_names("graphs")):
        graphs = _open(folder, "graphs", (*_GRAPH, "id", "name"))
        key = graphs.find((*_GRAPH, "id", "name")) or ""
        listed = _distinct_ids(graphs, key, "graph", request)
        names = list(dict.fromkeys(listed.cells() + names))
        if request.like is None:
            nodes.check(members, _unless_among(listed.values, "which graphs.csv does not list"))
            graphs.check(listed, _unless_among(members.values, "which has no nodes"))
        rows = GraphRows(graphs, {key}, request)
    elif request.targets and request.like is None:
        raise DataError(f"{folder.root}: the targets belong in graphs.csv, which is missing")

    graph_of = positions(members, names)
    ends, edge_graph = _link(nodes, edges, graph_of, names)
    about_graphs = {"y", "target", "class", *(graphs.columns if graphs else ())}
    features = []
    for table, level, owner in ((nodes, "node", graph_of), (edges, "edge", edge_graph)):
        used = _id_keys(table, level) | {
            key for key in about_graphs & set(table.columns) if _is_copy(table.columns[key], owner)
        }
        features.append(read_features(table, level, used, request))
    owners = [(nodes, graph_of), (edges, edge_graph)]
    for table, owner in ([(graphs, graphs.rows)] if graphs else []) + owners:
        file = PurePosixPath(table.where).name
        _raise(table, request, [row for row in table.problems if owner[row] < 0])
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
    edge_index, order = _edges(number[ends[:, edge_rows]], len(node_rows), request, notes)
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


def read_one_graph(folder: Folder, request: Request) -> Dataset:
    """Reads nodes.csv and edges.csv. The nodes keep the order of their rows."""
    nodes, edges = _open(folder, "nodes", _NODE), _open(folder, "edges", _SOURCE, _TARGET)
    if (key := nodes.find(_GRAPH)) and len(nodes.columns[key].values) > 1:
        count = len(nodes.columns[key].values)
        raise DataError(f"{folder.root}: node and link tasks take one graph, not {count}")
    ids = _distinct_ids(nodes, nodes.find(_NODE) or "", "node", request)
    name = folder.root.resolve().name.split(".")[0]
    return _one_graph(name, ids.cells(), edges, nodes, None, request)


def read_edge_list(
    path: Path, labels: Path | None, features: Path | None, request: Request
) -> Dataset:
    """The nodes are those that any of the files names, in the order of their ids."""
    edges = _list(path, _SOURCE, _TARGET)
    classes, nodes = (_list(file, _NODE) if file else None for file in (labels, features))
    columns = [edges.ids(edges.find(names) or "") for names in (_SOURCE, _TARGET)]
    for table in filter(None, (classes, nodes)):
        columns.append(_distinct_ids(table, table.find(_NODE) or "", "node", request))
    named = set().union(*(column.values for column in columns)) - {None}
    if nodes is None and len(named) / 2 < list(map(type, named)).count(int) < len(named):
        # Nothing else would show a typing error or a line of totals.
        for table, column in zip((edges, edges, classes or edges), columns, strict=False):
            table.check(column, _unless_whole)
    _raise(edges, request)
    _raise(classes or edges, request)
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
    columns = [edges.ids(edges.find(names) or "") for names in (_SOURCE, _TARGET)]
    locate = locator(ids)
    ends = np.stack(list(map(locate, columns)))
    for column in columns if (ends < 0).any() else ():
        edges.check(column, _unless_among(ids, "which is not in the table of nodes"))
    edge_features = read_features(edges, "edge", _id_keys(edges, "edge"), request)
    _raise(edges, request)
    notes = list(edge_features.notes)
    edge_index, order = _edges(ends, len(ids), request, notes)
    fields = edge_features.packed("edge", order)

    def rows_of(table: Records) -> Integers:
        rows = np.full(len(ids), -1)
        rows[locate(table.ids(table.find(_NODE) or ""))] = np.arange(len(table))
        return rows

    targets = split = None
    if (table := classes or nodes) is not None:
        # Beside x, y is a coordinate.
        place = {"y"} if "x" in table.columns and not (request.targets or request.like) else set()
        used = _id_keys(table, "node") | place
        targets = read_targets(table, used, replace(request, target_kind="classes"), bool(classes))
        split, rows = read_split(table, request), rows_of(table)
        if targets is not None:
            y = torch.cat([targets.y, torch.tensor([-1])])[torch.from_numpy(rows)]
            targets = targets._replace(y=y)
        split = None if split is None else np.append(split, -1)[rows]
        _raise(table, request)
    elif request.targets and request.like is None:
        raise DataError(f"{edges.where}: an edge list has no targets; give a file of labels")
    if nodes is not None:
        used = _id_keys(nodes, "node") | set(map(key_of, targets.names if targets else ()))
        used -= {key for key in used if classes and key.startswith("column_")}
        used |= {"target", "class", "split"} | (set() if "x" in nodes.columns else {"y"})
        used |= {"label"} if classes else set()
        node_features = read_features(nodes, "node", used, request)
        _raise(nodes, request)
        if (rows := rows_of(nodes)).min() < 0:
            raise DataError(f"{nodes.where}: node {ids[int(rows.argmin())]} has no features")
        fields |= node_features.packed("node", rows)
        notes = node_features.notes + notes

    data = with_targets(pack(name, torch.tensor([len(ids)]), edge_index, **fields), targets, "node")
    if split is not None:
        data = data.with_field("node_split", torch.from_numpy(split), "node")
    return with_origin(data.with_notes(*notes), "node", ids)


def _open(folder: Folder, stem: str, *layout: Names) -> Records:
    if (name := folder.find(*table_names(stem))) is None:
        raise DataError(f"{folder.root}/{stem}.csv: the file is missing")
    table = read_records(*folder.read(name), layout)
    if stem != "edges" and not len(table):
        raise DataError(f"{table.where}: there are no rows below the header")
    return table


def _list(path: Path, *ids: Names) -> Records:
    table = read_list(str(path), read_file(path), ids)
    if not len(table) or len(table.columns) < 2:
        raise DataError(f"{path}: expected rows of two or more values, starting with a node id")
    return table


def _id_keys(table: Records, level: str) -> set[str]:
    own = [_NODE] if level == "node" else [_SOURCE, _TARGET]
    return {key for names in (_GRAPH, *own) if (key := table.find(names))}


def _unless_among(values: Sequence[object], fault: str) -> Callable[[object], str | None]:
    known = set(values)
    return lambda value: None if value in known else fault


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


def _raise(table: Records, request: Request, rows: Sequence[int] | None = None) -> None:
    """For problems that leaving out a graph would not mend."""
    problems = table.problems if rows is None else {row: table.problems[row] for row in rows}
    replace(request, skip_bad=None).settle(table.where, problems, len(table), "rows")


def _distinct_ids(table: Records, key: str, kind: str, request: Request) -> Column:
    ids = table.ids(key)
    bad = repeats(ids.codes).tolist() + ids.rows(lambda value: value is None)
    for row in bad:
        table.report(row, f"{kind} {ids.cell(row)!r} is listed twice")
    _raise(table, request, bad)
    return ids


def _link(
    nodes: Records, edges: Records, graph_of: Integers, names: Sequence[object]
) -> tuple[Integers, Integers]:
    """The rows of the two nodes of each edge, and its graph or -1."""
    ids = nodes.ids(nodes.find(_NODE) or "")
    graph_key, count = edges.find(_GRAPH), len(ids.values) + 1
    if graph_key is None and len(edges) and len(ids.values) < len(nodes):
        raise DataError(f"{edges.where}: node ids repeat, so the edges need a column named graph")
    scope = np.zeros(len(edges), np.int64)
    if graph_key is not None:
        scope = positions(listed := edges.ids(graph_key), names)
        edges.check(listed, _unless_among(names, "which has no nodes"))
    keys = ids.codes + (graph_of * count if graph_key or not len(edges) else 0)
    for row in repeats(keys).tolist():
        nodes.report(row, f"node {ids.cell(row)!r} is listed twice")
    order, locate, ends = np.argsort(keys), locator(ids.values), []
    for side in (_SOURCE, _TARGET):
        column = edges.ids(edges.find(side) or "")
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


def _edges(
    ends: Integers, nodes: int, request: Request, notes: list[str]
) -> tuple[torch.Tensor, Integers]:
    """The directed edges, and the column of `ends` behind each."""
    if request.directed:
        return torch.from_numpy(np.ascontiguousarray(ends)), np.arange(ends.shape[1])
    edge_index, order = undirected(ends, nodes)
    if repeated := ends.shape[1] - np.count_nonzero(np.bincount(order)):
        notes.append(f"{repeated:,} edges repeat an earlier row, which alone counts")
    return torch.from_numpy(edge_index), order
