"""What is to be predicted: classes, several 0/1 columns, or quantities."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gnnops.data.columns import Column, number_fault, sorted_values
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError, describe, listing
from gnnops.data.pack import numbers_of, with_numbers
from gnnops.data.request import Request
from gnnops.data.schema import key_of

MOST_CLASSES = 20
"""Whole numbers of more values than this are not taken for classes without a word."""
Fault = Callable[[Any], str | None]
_PARTS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1}
_PARTS |= {"test": 2, "testing": 2}


class Targets(NamedTuple):
    columns: list[Column]
    kind: str
    named: bool = True
    notes: tuple[str, ...] = ()

    def take(self, rows: Any) -> "Targets":
        """These rows, and only the classes that they hold. Row -1 has no target."""
        padded = (Column(n, [*v, None], np.append(c, len(v))) for n, v, c in self.columns)
        return self._replace(columns=[column.take(rows) for column in padded])


def with_targets(
    data: Dataset, targets: Targets | None, request: Request, level: str = "graph"
) -> Dataset:
    if targets is None:
        return data
    columns, classes, like = targets.columns, None, request.targets_like
    if targets.kind == "classes":
        classes = sorted_values(columns[0].present())
        y = torch.from_numpy(columns[0].positions(classes))
        data = data.with_field("y" if level == "graph" else "node_y", y, level)
    else:
        data = with_numbers(data, "y", np.stack([c.floats() for c in columns], 1), level, like)
    return data.with_notes(*targets.notes).with_schema(
        classes=classes,
        outputs=len(columns if classes is None else classes),
        multilabel=targets.kind == "multilabel",
        targets=like.targets if like else tuple(c.name for c in columns) * targets.named,
    )


def with_array(
    data: Dataset, where: str, y: NDArray[Any], request: Request, kind: str | None = None
) -> Dataset:
    """The targets in a [graphs, T] array. `kind` is what the source says they are."""
    if request.targets is not None and named_columns(where, (), request) == []:
        return data
    found = make_targets(where, [Column.of_array("y", cells) for cells in y.T], request, kind)
    return with_targets(data, found and found._replace(named=False), request)


def retargeted(data: Dataset, request: Request) -> Dataset:
    """Applies `targets` and `target_kind` to data that has been packed already."""
    schema, y = data.schema, numbers_of(data, "y")
    if y is None or request.targets_like or (request.targets, request.target_kind) == (None, None):
        return data
    if schema.classes is None:
        columns = [Column.of_array("y", cells) for cells in y.numpy().T]
    else:
        columns = [Column("y", [*schema.classes, None], y.numpy() % (len(schema.classes) + 1))]
    columns = [c._replace(name=n) for c, n in zip(columns, schema.targets, strict=False)] or columns
    if (names := named_columns(data.name, schema.targets, request)) is not None:
        columns = [columns[schema.targets.index(name)] for name in names]
    found = make_targets(data.name, columns, request, schema.target_kind)
    bare = data.without_field("y").with_schema(
        classes=None, outputs=0, multilabel=False, targets=()
    )
    return with_targets(bare, found and found._replace(named=bool(schema.targets)), request)


def named_columns(where: str, names: Sequence[str], request: Request) -> list[Any] | None:
    """Which of `names` the caller or the model asks for, if either does. None marks one absent."""
    known, wanted = {key_of(name): name for name in names}, request.targets
    if wanted is None:
        return [known.get(key_of(name)) for name in request.like.targets] if request.like else None
    if isinstance(wanted, str):  # a name may hold a comma itself
        wanted = [wanted] if key_of(wanted) in known else wanted.split(",")
    if lacking := [name for name in wanted if name.strip() and key_of(name) not in known]:
        others = f"; there are {listing(names)}" if names else ", as its targets have no names"
        raise DataError(f"{where}: there is no target {lacking[0].strip()!r}{others}")
    return list(dict.fromkeys(known[key_of(name)] for name in wanted if name.strip()))


def make_targets(
    where: str,
    columns: Sequence[Column],
    request: Request,
    kind: str | None = None,
    check: Callable[[Column, Fault], None] | None = None,
) -> Targets | None:
    """Bad cells raise, unless there is a `check` to report them to. For a model, they are gaps."""
    like, notes = request.targets_like, list[str]()
    if not any(column.present() for column in columns):
        if columns and request.targets:
            raise DataError(f"{where}: the target {columns[0].name} has no values")
        return None
    if like is not None and len(columns) != (1 if like.classes else like.outputs):
        return None
    kind = like.target_kind if like else request.target_kind or kind or _typed_kind(columns, notes)
    if kind == "classes" and len(columns) > 1:
        names = listing([column.name for column in columns])
        raise DataError(f"{where}: classes are one column, but the targets are {names}")
    fault = _FAULTS[kind]
    for column in columns if like is None else ():
        if check is not None:
            check(column, fault)
        for row, value in column.faults(fault) if check is None else ():
            raise DataError(f"{where}, row {row}: {describe(column.name, value, fault(value))}")

    def cleaned(value: Any) -> Any:
        whole = kind == "classes" and isinstance(value, float)
        return None if fault(value) else int(value) if whole else value

    return Targets([column.map(cleaned) for column in columns], kind, notes=tuple(notes))


def _typed_kind(columns: Sequence[Column], notes: list[str]) -> str:
    """For values with types, where a float is a quantity even if it is whole."""
    if len(columns) > 1:
        return "multilabel" if all(map(Column.is_binary, columns)) else "regression"
    values = columns[0].present()
    if columns[0].is_binary() or not all(isinstance(value, (int, float)) for value in values):
        return "classes"
    if any(isinstance(value, float) for value in values):
        return "regression"
    if len(values) <= MOST_CLASSES:
        return "classes"
    kind = "classes" if max(values) - min(values) < len(values) else "regression"
    found = f"{columns[0].name} holds {len(values):,} different whole numbers"
    notes.append(f"{found}, taken for {kind}; target_kind (--target-kind) changes that")
    return kind


def part_numbers(column: Column) -> NDArray[np.int64]:
    """0 to 2 for the parts of a given split, and -1 for anything else."""
    return column.array(lambda value: _PARTS.get(str(value).lower(), -1), np.int64)


def part_fault(value: Any) -> str | None:
    known = value is None or str(value).lower() in _PARTS
    return None if known else "which is not train, val or test"


_FAULTS: dict[str, Fault] = {
    "classes": lambda value: (
        "which is a quantity, not a class" if isinstance(value, float) and value % 1 else None
    ),
    "multilabel": lambda value: None if value in (None, 0, 1) else "which is not 0 or 1",
    "regression": number_fault,
}
