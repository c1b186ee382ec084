"""Which columns of a table are targets, labels, attributes, or none of these."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from gnnops.data.columns import Column, Integers, number_fault, parse_ids
from gnnops.data.dataset import Dataset, Origin
from gnnops.data.errors import DataError
from gnnops.data.pack import encode_labels
from gnnops.data.records import Records, key_of, listing
from gnnops.data.request import Request
from gnnops.data.targets import MOST_CLASSES, Targets, make_targets, named_columns, with_targets

TARGET_NAMES = ("y", "label", "target", "class")
_BOOKKEEPING = re.compile(
    r"(.*_)?(id|idx|index|name|smiles|split|fold|mask)|unnamed:.*|level_0|\.\.\.1"
    r"|(remark|comment|note|description)s?|group|num|no\.?|row|#|cid|train|val|valid|test|is_(train|val|valid|test)"
)
_LABEL = re.compile(r"(.*_)?(label|type|category|element)|label_?\d+")
_PARTS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1}
_PARTS |= {"test": 2, "testing": 2}


class Features(NamedTuple):
    attributes: list[Column]
    labels: list[Column]
    notes: list[str]

    def packed(self, level: str, rows: Integers) -> dict[str, Any]:
        """These rows, as arguments of `pack`."""
        floats = [column.floats()[rows] for column in self.attributes]
        return {
            f"{level}_attr": torch.from_numpy(np.stack(floats, 1)) if floats else None,
            f"{level}_label": encode_labels([column.take(rows) for column in self.labels]),
            f"{level}_columns": tuple(column.name for column in self.attributes + self.labels),
        }


def read_features(table: Records, level: str, used: Collection[str], request: Request) -> Features:
    """The features among the columns that are not `used` otherwise."""
    found = Features([], [], [])
    if request.like and (known := request.like.columns(level)):
        for names, own in zip(known, (found.attributes, found.labels), strict=True):
            for name in names:
                if key_of(name) not in table.columns:
                    cause = f"the model needs the column {name}, but there are {table.listed()}"
                    raise DataError(f"{table.where}: {cause}")
                own.append(table.values(key_of(name))._replace(name=name))
    else:
        ignored = []
        for key in [key for key in table.columns if key not in used]:
            column = None if _BOOKKEEPING.fullmatch(key) else table.values(key)
            if column is None or not column.present():
                ignored.append(table.columns[key].name)
            elif _names_rows(column):
                ignored.append(column.name)
            else:
                numeric = not _LABEL.fullmatch(key) and column.is_numeric()
                (found.attributes if numeric else found.labels).append(column)
        for kind, taken in (
            ("attributes", [column.name for column in found.attributes]),
            ("labels", [column.name for column in found.labels]),
            ("columns not used", ignored),
        ):
            if taken:
                found.notes.append(f"{level} {kind}: {listing(taken)}")
    found.attributes[:] = [column.numbers() for column in found.attributes]
    for column in found.attributes:
        table.check(column, _attribute_fault)
    return found


def _names_rows(column: Column) -> bool:
    return len(column.values) > MOST_CLASSES and column.is_naming()


def _attribute_fault(value: Any) -> str | None:
    if isinstance(value, str):
        return "which is not a number (a column named NAME_label holds categories)"
    return "" if value is None else number_fault(value)


def read_targets(
    table: Records, used: Collection[str], request: Request, guess: bool = True
) -> Targets | None:
    """The targets that were asked for or, if it is clear, the columns that must be meant.

    Without `guess`, only a column with one of `TARGET_NAMES` is taken unasked.
    """
    free = [column.name for key, column in table.columns.items() if key not in used]
    names = named_columns(table.where, free, request)
    if names is None:
        keys = [key for key in map(key_of, free) if not _BOOKKEEPING.fullmatch(key)]
        names = [table.columns[key].name for key in _evident(table, keys, guess)]
    absent = Column("", [None], np.zeros(len(table), np.int64))
    try:
        columns = [absent if name is None else table.values(key_of(name)) for name in names]
    except DataError:
        if request.like is None:
            raise
        return None
    targets = make_targets(table.where, columns, request, table=table)
    if targets is None:
        return None
    if request.like is not None:
        return targets._replace(names=request.like.targets)
    note = f"target: {listing(targets.names)} ({targets.summary()})"
    if guess and request.targets is None and (others := sorted(set(free) - set(names))):
        note += f"; not used: {listing(others)}; targets= (--target) chooses"
    return targets._replace(notes=(note,))


def _evident(table: Records, keys: list[str], guess: bool) -> list[str]:
    named = [key for key in keys if key in TARGET_NAMES and not _names_rows(table.values(key))]
    if not guess:  # for nodes, whose targets are classes
        named = [key for key in named if not table.values(key).has_fractions()]
    if len(named) == 1 or not (named or guess):
        return named
    columns = {key: table.values(key) for key in named or keys}
    columns = {key: column for key, column in columns.items() if column.present()}
    numeric = {key: column.numbers() for key, column in columns.items() if column.is_numeric()}
    binary = [column for column in numeric.values() if column.is_binary()]
    for key in set(columns) - set(numeric):
        column = columns[key]
        # Text that names the rows; or that a 0/1 column condenses, as HIV_active does activity.
        naming = _names_rows(column) or (bool(numeric) and column.is_naming())
        if naming or (len(binary) == 1 and _determines(column, binary[0])):
            del columns[key]
    if len(columns) > 1 and (len(binary) < len(columns) or not guess):
        names = listing([column.name for column in columns.values()])
        raise DataError(
            f"{table.where}: any of {names} could be the target; name one or more with "
            "targets= (--target)"
        )
    return list(columns)


def _determines(cause: Column, effect: Column) -> bool:
    known = effect.array(lambda value: value is not None, np.bool_)
    causes = cause.codes[known]
    pairs = causes * len(effect.values) + effect.codes[known]
    return len(np.unique(pairs)) == len(np.unique(causes))


def part_numbers(column: Column) -> Integers:
    """0 to 2 for the parts of a split, and -1 for anything else."""
    return column.array(lambda value: _PARTS.get(str(value).lower(), -1), np.int64)


def part_fault(value: Any) -> str | None:
    known = value is None or str(value).lower() in _PARTS
    return None if known else "which is not train, val or test"


def read_split(table: Records, request: Request) -> Integers | None:
    if "split" not in table.columns:
        return None
    column = table.values("split")
    if request.like is None:
        table.check(column, part_fault)
    return part_numbers(column)


class GraphRows:
    """What a table with one row for each graph says of it: targets, split and group."""

    def __init__(self, table: Records, used: Collection[str], request: Request) -> None:
        # Rows that are known to be bad, such as a line of totals, must not sway any guess.
        self.table = table = table.take(table.sound())
        self.targets = read_targets(table, {*used, "split", "group"}, request)
        self.fields: dict[str, Integers] = {}
        if (split := read_split(table, request)) is not None:
            self.fields["split"] = split
        if "group" in table.columns:
            group = parse_ids(table.columns["group"])
            alone = group.array(lambda value: value is None, np.bool_)
            own = len(group.values) + np.arange(len(table))
            self.fields["group"] = np.where(alone, own, group.codes)

    def attach(self, data: Dataset, rows: Integers) -> Dataset:
        """`rows` are the positions of the graphs of `data` among the rows of the file."""
        own = np.searchsorted(self.table.rows, rows)
        data = with_targets(data, self.targets and self.targets.take(own))
        for name, values in self.fields.items():
            data = data.with_field(name, torch.from_numpy(values[own]), "graph")
        if "split" in self.fields and (unplaced := (self.fields["split"][own] < 0).sum()):
            data = data.with_notes(f"{unplaced:,} graphs are in no part of the given split")
        return data


def with_origin(
    data: Dataset, key: str, names: Sequence[Any], problems: dict[int, str] | None = None
) -> Dataset:
    """With `problems`, the names are of graphs, and those without one are the graphs of `data`."""
    if problems is not None:
        rows = np.delete(np.arange(len(names)), list(problems))
        data = data.with_field("row", torch.from_numpy(rows), "graph")
    data.origin = Origin(key, tuple(map(str, names)), dict(sorted((problems or {}).items())))
    return data
