"""One graph from tables of its nodes and edges, or from an edge list with its companions."""

import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from gnnops.data.columns import sorted_values
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError, listing, require_one_graph
from gnnops.data.pack import Features, pack, with_origin
from gnnops.data.request import Request
from gnnops.data.schema import key_of
from gnnops.data.tables import fields
from gnnops.data.tables.cells import as_numbers, is_whole, parse_id
from gnnops.data.tables.roles import Roles, assign, structural
from gnnops.data.tables.table import Table, alike, locate, pa
from gnnops.data.targets import with_targets


def read_one_graph(name: str, tables: Mapping[str, Table], request: Request) -> Dataset:
    """From "edges", with either "nodes" or any of "labels" and "features".

    The nodes keep the order of the first. Otherwise they are those that any table names, sorted.
    """
    edges, notes = tables["edges"], list[str]()
    joining = assign(edges, "edge list", request)
    end_names = joining["source"][0], joining["target"][0]
    ends = alike(*map(edges.ids, end_names))
    named = pa.concat_arrays(ends).drop_null().unique()
    as_classes, roles, ids = replace(request, target_kind="classes"), dict[str, Roles](), {}
    for kind in (kind for kind in ("nodes", "labels", "features") if kind in tables):
        own, taken = "nodes of one graph" if kind == "nodes" else kind, []
        if "labels" in roles:  # a column of the features that repeats the class is no feature
            named_alike = filter(None, roles["labels"]["y"]) if tables["labels"].headed else ()
            taken = ["label", *map(key_of, named_alike)]
        roles[kind] = assign(tables[kind], own, request, taken, named)
        ids[kind] = fields.distinct_ids(tables[kind], roles[kind]["node"][0], "node")
        for column in roles[kind]["graph"]:
            require_one_graph(name, len(tables[kind].columns[column].unique()))
    if "nodes" in tables:
        nodes = ids["nodes"]
    else:
        nodes = _sorted(pa.concat_arrays(alike(named, *ids.values())).unique())
        columns = [(edges, end_names[0]), (edges, end_names[1])]
        _check_lists(columns + [(tables[kind], roles[kind]["node"][0]) for kind in ids], nodes)
    if not len(nodes):
        raise DataError(f"{edges.where}: there are no rows below the header")
    texts = nodes.to_pylist() if nodes.type != pa.int64() else []
    if twins := len(texts) - len({unicodedata.normalize("NFKC", one).lower() for one in texts}):
        notes.append(f"{twins:,} node id(s) differ from another only in letter case or encoding")
    for kind, own in ids.items():
        _require_meeting(tables[kind], own, edges, named)
    index = np.stack([locate(column, nodes) for column in ends])
    for column, found in zip(end_names, index, strict=True):
        edges.refuse(column, found < 0, "which is not a node of the table of nodes")

    features, targets, marks, aside = Features(), None, [], dict[str, str]()
    for kind, table in ((kind, tables[kind]) for kind in ids):
        rows = locate(nodes, ids[kind])
        marks.append((fields.read_marks(table, roles[kind], request), rows))
        if found := fields.read_targets(table, roles[kind], as_classes):
            targets = found.take(rows)
            aside |= (
                {"class": roles[kind]["y"][0]} if kind == "nodes" and not request.targets else {}
            )
        if kind != "labels":
            pick = fields.read_features(table, roles[kind], "node", notes)
            if rows.min() < 0:
                raise DataError(f"{table.where}: node {nodes[rows.argmin()]} has no features")
            features = pick(rows)
        table.require_sound()
    if request.targets and not {"nodes", "labels"} & {*tables}:
        raise DataError(f"{edges.where}: an edge list has no targets; give a file of labels")

    pick = fields.read_features(edges, joining, "edge", notes)
    edge_marks = fields.read_marks(edges, joining, request)
    edges.require_sound()
    for column in joining["link"]:
        flags, aside["link"] = as_numbers(edges.values(column)), column
        edges.check(flags, lambda flag: None if flag in (0, 1) else "which is not 0 or 1")
        edge_marks["linked"] = flags.floats() == 1
    _require_agreement(edges, np.sort(index, 0), len(nodes), edge_marks)
    edges.require_sound()
    index, order = fields.directed_edges(index, len(nodes), request, notes)
    data = pack(name, [len(nodes)], index, features, pick(order), request.like)
    if (linked := edge_marks.pop("linked", None)) is not None:
        data = data.with_field("edge_linked", torch.from_numpy(linked[order]), "edge")
    data = fields.with_marks(
        with_targets(data, targets, request, "node"), edge_marks, order, "edge"
    )
    for values, rows in reversed(marks):
        data = fields.with_marks(data, values, rows, "node")
    return with_origin(data.with_notes(*notes), "node", nodes.to_pylist(), roles=aside)


def read_pairs(table: Table, request: Request) -> list[tuple[str, str]]:
    roles = structural(table, "edge list", request)
    ends = (table.columns[roles[end][0]].to_pylist() for end in ("source", "target"))
    return list(zip(*ends, strict=True))


def _sorted(ids: Any) -> Any:
    if ids.type == pa.int64():
        return ids.sort()
    return pa.array(map(str, sorted_values(map(parse_id, ids.to_pylist()))), ids.type)


def _check_lists(columns: list[tuple[Table, str]], nodes: Any) -> None:
    """Where no table lists the nodes, nothing else would show a typing error, a line of totals,
    or a header that has been taken for a row."""
    if nodes.type == pa.int64():
        return
    if len(nodes) / 2 < sum(map(is_whole, nodes.to_pylist())):
        for table, name in columns:
            bad = table.texts(name).array(lambda text: not is_whole(text), bool)
            table.refuse(name, bad, "which is not a whole number, as most ids are")
    for table in {id(table): table for table, _ in columns}.values():
        table.require_sound()
        first = pa.concat_arrays([one.columns[name][:1] for one, name in columns if one is table])
        uses = sum((locate(one.columns[name], first) >= 0).sum() for one, name in columns)
        texts = first.to_pylist()
        if (
            not table.headed
            and len(table) > 1
            and uses == len({*texts})
            and not any(map(is_whole, texts))
        ):
            header = "source,target" if len(texts) == 2 else "node"
            raise DataError(
                f"{table.where}, line {table.lines[0]}: {listing(texts)} may be a header or a row; "
                f"start the file with a header that begins {header}, or say what its columns are "
                "with columns= (--columns)"
            )


def _require_meeting(table: Table, ids: Any, edges: Table, named: Any) -> None:
    """Raises if the ids of a table meet none of the edges', or only when spelled otherwise."""
    lone = ids.filter(locate(ids, named) < 0).to_pylist()
    pair = (lone[0], named[0].as_py()) if len(lone) == len(ids) and len(named) else None
    if lone and not pair and ids.type != pa.int64():
        unmet = {_folded(one): one for one in named.filter(locate(named, ids) < 0).to_pylist()}
        pair = next(((one, unmet[_folded(one)]) for one in lone if _folded(one) in unmet), None)
    if pair:
        raise DataError(
            f"{table.where} names nodes such as {pair[0]!r}, but {edges.where} such as "
            f"{pair[1]!r}; write the ids alike in both"
        )


def _folded(name: Any) -> str:
    return key_of(str(name)).lstrip("0")


def _require_agreement(edges: Table, ends: Any, nodes: int, marks: dict[str, Any]) -> None:
    """A pair that is listed twice is one link, so it cannot also be none, or be in two parts."""
    for name in {"split", "linked"} & {*marks}:
        keys = pa.array(ends[0] * nodes + ends[1])
        first = locate(keys, keys)
        for row in np.flatnonzero(marks[name] != marks[name][first]):
            what = "in another part" if name == "split" else "with the other label"
            edges.report(row, f"line {edges.lines[first[row]]} lists the same pair {what}")
