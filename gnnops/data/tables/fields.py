"""From columns with roles to features, targets, parts and groups."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from gnnops.data.columns import Column, Integers, number_fault, sorted_values
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError, listing
from gnnops.data.pack import Features, encode, undirected
from gnnops.data.request import Request
from gnnops.data.schema import key_of
from gnnops.data.tables.cells import as_numbers, is_numeric
from gnnops.data.tables.roles import Roles
from gnnops.data.tables.table import Table, locate
from gnnops.data.targets import MOST_CLASSES, Targets, make_targets, part_fault, part_numbers

_RELATION = re.compile(r"(.*_)?(relation|qualifier|operator|modifier|sign|prefix|censor(ed)?)")


def read_features(
    table: Table, roles: Roles, level: str, notes: list[str]
) -> Callable[[Any], Features]:
    """Reports the bad cells now. Returns what gives the features of some rows."""
    attributes = list(map(table.attribute, roles["attribute"]))
    labels = list(map(table.values, roles["category"]))
    kinds = {"attribute": "attributes", "category": "labels", "unused": "columns not used"}
    notes += [
        f"{level} {kind}: {listing(roles[role])}" for role, kind in kinds.items() if roles[role]
    ]
    return lambda rows: Features(
        np.stack([column[rows] for column in attributes], 1) if attributes else None,
        encode([column.take(rows) for column in labels]),
        (*roles["attribute"], *roles["category"]),
    )


class Conditions(NamedTuple):
    """The numbers of a whole graph that the user has called attributes, such as a temperature."""

    where: str
    names: list[str]
    columns: list[Any]

    @staticmethod
    def of(table: Table, roles: Roles, passed_over: Collection[str] = ()) -> "Conditions":
        """From a table with a row for each graph. It reports the bad cells."""
        names, labels = (
            [
                name
                for name in roles[role]
                if name not in roles["y"] and key_of(name) not in passed_over
            ]
            for role in ("attribute", "category")
        )
        if labels:
            advice = "give each of its values a column of 0 and 1, with the role attribute"
            raise DataError(f"{table.where}: {labels[0]} is no number, as inputs must be; {advice}")
        return Conditions(table.where, names, [table.attribute(name, False) for name in names])

    def added(self, nodes: Features, rows: Any) -> Features:
        """With these as each node's first attributes. `rows` has the row of each node's graph."""
        if not self.names:
            return nodes
        if (rows < 0).any():
            raise DataError(f"{self.where}: it must list every graph, with its {self.names[0]}")
        own = [] if nodes.attributes is None else [nodes.attributes]
        values = np.column_stack([*(column[rows] for column in self.columns), *own])
        return Features(values, nodes.labels, (*self.names, *nodes.columns))


NO_CONDITIONS = Conditions("", [], [])


def read_targets(table: Table, roles: Roles, request: Request) -> Targets | None:
    like, absent = request.targets_like, Column("", [None], np.zeros(len(table), np.int64))
    try:
        columns = [absent if name is None else table.values(name) for name in roles["y"]]
    except DataError:
        if like is None:
            raise
        return None
    if like is None or not any(isinstance(name, str) for name in like.classes or ()):
        columns = [as_numbers(column) if is_numeric(column) else column for column in columns]
    kind = request.target_kind or (None if like or not columns else _kind(table, columns))
    seen: dict[str, str] = {}
    for value in columns[0].values if kind == "classes" and like is None and columns else ():
        if isinstance(value, str) and seen.setdefault(value.lower(), value) != value:
            raise DataError(
                f"{table.where}: {columns[0].name} holds both {seen[value.lower()]!r} and "
                f"{value!r}; spell each class one way, and different classes with different letters"
            )
    targets = make_targets(table.where, columns, request, kind, table.check)
    if targets is None or like is not None:
        return targets
    classes = sorted_values(targets.columns[0].present())
    what = f"{len(classes)} classes: {listing(classes, 6)}" if kind == "classes" else kind
    notes = [f"target: {listing(roles['y'])} ({str(what).replace('multil', 'multi-l')})"]
    if request.targets is None and roles["unused"] and "attribute" not in roles:
        notes[0] += f"; not used: {listing(sorted(roles['unused']))}; targets= (--target) chooses"
    for name in (name for name in roles["unused"] if _RELATION.fullmatch(key_of(name))):
        if count := table.texts(name).array(lambda text: bool({*text} & {*"<>≤≥"}), bool).sum():
            notes.append(
                f"{name} marks {count:,} value(s) as bounds (< or >); they are taken as exact"
            )
    return targets._replace(notes=tuple(notes))


def _kind(table: Table, columns: list[Column]) -> str:
    numbers = {v for column in columns for v in column.present() if not isinstance(v, str)}
    if len(columns) > 1:
        if -1 in numbers and numbers <= {-1, 0, 1}:
            raise DataError(
                f"{table.where}: the targets hold -1, which may be a quantity, a no or a missing "
                'value; write 0, 1 or nothing, or say target_kind="regression" (--target-kind)'
            )
        return "multilabel" if numbers <= {0, 1} and all(map(is_numeric, columns)) else "regression"
    if not is_numeric(column := columns[0]):
        return "classes"
    if not numbers or any(isinstance(value, float) for value in numbers):
        return "regression"
    if len(numbers) > min(MOST_CLASSES, max(2, int(table.sound().sum()) // 2)):
        raise DataError(
            f"{table.where}: {column.name} holds {len(numbers):,} different whole numbers, which "
            'may be classes or quantities; say which with target_kind="classes" or "regression" '
            "(--target-kind)"
        )
    stray = 'among numbers (target_kind="classes" makes it a class)'
    table.check(column, lambda value: number_fault(value) and stray)
    return "classes"


def read_marks(table: Table, roles: Roles, request: Request) -> dict[str, Integers]:
    """The part of the given split and the group of each row, as far as the table has them."""
    found = {}
    for name in roles["split"][:1]:
        column = table.values(name)
        table.check(column, part_fault if request.like is None else lambda _: None)
        found["split"] = part_numbers(column)
    for name in roles["group"][:1]:
        ids = replace(table, problems={}).ids(name, required=False)
        found["group"] = np.where((first := locate(ids, ids)) < 0, np.arange(len(ids)), first)
    return found


def with_marks(data: Dataset, marks: dict[str, Integers], rows: Any, level: str) -> Dataset:
    """Row -1 is in no part, and in a group of its own."""
    for name, values in marks.items():
        none = -1 if name == "split" else -1 - np.arange(len(rows))
        own = torch.from_numpy(np.where(rows < 0, none, np.append(values, -1)[rows]))
        data = data.with_field(name if level == "graph" else f"{level}_{name}", own, level)
        if (name, level) == ("split", "graph") and (unplaced := int((own < 0).sum())):
            data = data.with_notes(f"{unplaced:,} graphs are in no part of the given split")
    return data


def distinct_ids(table: Table, name: str, kind: str) -> Any:
    ids = table.ids(name)
    bad = np.flatnonzero(locate(ids, ids) != np.arange(len(ids))).tolist()
    for row in bad:
        table.report(row, f"{kind} {ids[row].as_py()!r} is listed twice")
    table.require_sound(bad)
    return ids


def directed_edges(ends: Integers, nodes: int, request: Request, notes: list[str]) -> Any:
    """The directed edges, and the column of `ends` behind each."""
    if request.directed:
        return np.ascontiguousarray(ends), np.arange(ends.shape[1])
    edge_index, order = undirected(ends, nodes)
    if repeated := ends.shape[1] - np.count_nonzero(np.bincount(order)):
        notes.append(f"{repeated:,} edges repeat an earlier row, which alone counts")
    return edge_index, order
