"""A set of graphs from tables of its nodes, edges and graphs."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from gnnops.data.columns import Integers
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError
from gnnops.data.pack import pack, with_origin
from gnnops.data.request import Request
from gnnops.data.schema import key_of
from gnnops.data.tables import fields
from gnnops.data.tables.roles import Roles, assign, structural
from gnnops.data.tables.table import Table, alike, locate, pa, pc
from gnnops.data.targets import with_targets


def read_graph_set(name: str, tables: Mapping[str, Table], request: Request) -> Dataset:
    """From the tables "nodes", "edges" and, if it is there, "graphs"."""
    nodes, edges, graphs = tables["nodes"], tables["edges"], tables.get("graphs")
    own, joining = structural(nodes, "nodes", request), structural(edges, "edges", request)
    if not own["graph"]:
        advice = "for the nodes or links of one graph, use load_graph (--task node or link)"
        raise DataError(f"{nodes.where}: no column is named graph; {advice}")
    members = nodes.ids(own["graph"][0])
    names, targets, marks, notes = members.drop_null().unique(), None, {}, list[str]()
    conditions = fields.NO_CONDITIONS
    if graphs is not None:
        roles = assign(graphs, "graphs", request)
        elsewhere = set(map(key_of, [*nodes.columns, *edges.columns]))  # then the role is theirs
        conditions = fields.Conditions.of(graphs, roles, elsewhere)
        listed = fields.distinct_ids(graphs, roles["graph"][0], "graph")
        if request.like is None:
            unlisted = locate(members, listed) < 0
            nodes.refuse(own["graph"][0], unlisted, "which graphs.csv does not list")
            # A graph may be empty, but this one is a line of totals or a typing error.
            stray = pc.match_substring_regex(graphs.columns[roles["graph"][0]], _stray(members))
            stray = np.asarray(stray) & (locate(listed, names) < 0)
            graphs.refuse(roles["graph"][0], stray, "which has no nodes")
        names = pa.concat_arrays(alike(listed, names)).unique()
        targets = fields.read_targets(graphs, roles, request)
        marks = fields.read_marks(graphs, roles, request)
    elif request.targets:
        raise DataError(f"{name}: the targets belong in graphs.csv, which is missing")

    graph_of = locate(members, names)
    ends, edge_graph = _link(nodes, own, edges, joining, graph_of, names)
    about_graphs = {"y", "target", "class", *map(key_of, graphs.columns if graphs else ())}
    features, problems, in_graphs = [], dict[int, str](), np.arange(len(graphs or ()))
    in_graphs = np.append(in_graphs, np.full(len(names) - len(in_graphs), -1))
    marked = [(marks, in_graphs)]
    for table, level, owner in ((nodes, "node", graph_of), (edges, "edge", edge_graph)):
        # A column with one value for each graph, as a target merged into the table has.
        first = np.full(len(names) + 1, -1)
        first[owner[::-1]] = np.arange(len(owner))[::-1]
        suspects = about_graphs - {key_of(one) for one in own["graph"]} | {"split", "group"}
        copies = {
            key_of(one)
            for one, column in table.columns.items()
            if key_of(one) in suspects and column.take(first[owner]).equals(column)
        }
        roles = assign(table, f"{level}s", request, copies, given=conditions.names)
        for role in ("split", "group"):
            if role in marks or level == "edge" or not copies & set(map(key_of, roles[role])):
                roles["unused"] += roles.pop(role, [])
        marked.append((fields.read_marks(table, roles, request), first[:-1]))
        features.append(fields.read_features(table, roles, level, notes))
    owners = [(nodes, graph_of), (edges, edge_graph)]
    for table, owner in [(graphs, in_graphs), *owners] if graphs else owners:
        table.require_sound(row for row in table.problems if owner[row] < 0)
        for row, cause in sorted(table.problems.items()):
            problems.setdefault(int(owner[row]), f"{PurePosixPath(table.where).name}, {cause}")
    notes += request.settle(name, problems, len(names), "graphs")

    kept = np.bincount(np.fromiter(problems, np.int64), minlength=len(names)) == 0
    sizes = np.bincount(graph_of, minlength=len(names))[kept]
    node_rows, edge_rows = (np.argsort(owner, kind="stable") for _, owner in owners)
    node_rows, edge_rows = (
        node_rows[kept[graph_of[node_rows]]],
        edge_rows[kept[edge_graph[edge_rows]]],
    )
    number = np.empty(len(nodes), np.int64)
    number[node_rows] = np.arange(len(node_rows))
    index, order = fields.directed_edges(number[ends[:, edge_rows]], len(node_rows), request, notes)
    own_features = conditions.added(features[0](node_rows), in_graphs[kept].repeat(sizes))
    found = own_features, features[1](edge_rows[order])
    data = pack(PurePosixPath(name).name.split(".")[0], sizes, index, *found, request.like)
    data = with_targets(data, targets and targets.take(in_graphs[kept]), request)
    for values, rows in marked:
        data = fields.with_marks(data, values, rows[kept], "graph")
    notes += [f"{(sizes == 0).sum():,} graph(s) have no nodes"] * (not sizes.all())
    return with_origin(data.with_notes(*notes), "graph", names.to_pylist(), problems)


def _stray(members: Any) -> str:
    return r"\D" if members.type == pa.int64() else r"(?i)\b(totals?|sum|mean|average|count)\b"


def _link(
    nodes: Table, own: Roles, edges: Table, joining: Roles, graph_of: Integers, names: Any
) -> tuple[Integers, Integers]:
    """The rows of the two nodes of each edge, and its graph or -1."""
    encoded = nodes.ids(own["node"][0]).dictionary_encode()
    ids, keys = encoded.dictionary, np.asarray(encoded.indices.fill_null(-1), np.int64)
    scope: Any = 0
    if joining["graph"]:
        scope = locate(edges.ids(joining["graph"][0]), names)
        edges.refuse(joining["graph"][0], scope < 0, "which has no nodes")
    elif len(edges) and len(ids) < len(nodes):
        raise DataError(f"{edges.where}: node ids repeat, so the edges need a column named graph")
    keys += graph_of * (len(ids) + 1) if joining["graph"] or not len(edges) else 0
    order = np.argsort(keys, kind="stable")
    for row in order[1:][np.diff(keys := keys[order]) == 0]:
        nodes.report(row, f"node {nodes.columns[own['node'][0]][row].as_py()!r} is listed twice")

    def rows_of(column: str) -> Integers:
        wanted = locate(edges.ids(column), ids) + scope * (len(ids) + 1)
        place = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        return np.where(keys[place] == wanted, order[place], -1)

    with ThreadPoolExecutor(2) as pool:
        ends = list(pool.map(rows_of, columns := joining["source"][:1] + joining["target"][:1]))
    for column, rows in zip(columns, ends, strict=True):
        edges.refuse(column, rows < 0, f"which is not a node of it (their ids are like {ids[0]})")
    if joining["graph"]:
        return np.stack(ends), scope
    sources, targets = (np.append(graph_of, -1)[rows] for rows in ends)
    for row in np.flatnonzero(sources != targets):
        edges.report(row, "the edge joins two graphs")
    return np.stack(ends), np.where(sources < 0, targets, sources)
