"""What is to be predicted: classes, several 0/1 columns, or quantities."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gnnops.data.columns import Column, number_fault, positions, sorted_values
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError
from gnnops.data.records import Records, describe, key_of, listing
from gnnops.data.request import Request

MOST_CLASSES = 20
"""Whole numbers of more values than this are not taken for classes without a word."""

_SAY_KIND = 'say which with target_kind="classes" or "regression" (--target-kind)'


class Targets(NamedTuple):
    y: Tensor
    classes: tuple[Any, ...] | None
    multilabel: bool
    names: tuple[str, ...]
    notes: tuple[str, ...]

    def take(self, rows: NDArray[np.int64]) -> "Targets":
        """These rows, and only the classes that they hold."""
        y = self.y[torch.from_numpy(rows)]
        if self.classes is None:
            return self._replace(y=y)
        used = y[y >= 0].unique()
        classes = tuple(self.classes[code] for code in used.tolist())
        return self._replace(y=torch.searchsorted(used, y).where(y >= 0, -1), classes=classes)

    def summary(self) -> str:
        if self.classes is not None:
            return f"{len(self.classes)} classes: {listing(self.classes, 6)}"
        return "multi-label" if self.multilabel else "regression"


def with_targets(data: Dataset, targets: Targets | None, level: str = "graph") -> Dataset:
    if targets is None:
        return data
    data = data.with_field("y" if level == "graph" else "node_y", targets.y, level)
    data.schema = replace(
        data.schema,
        classes=targets.classes,
        outputs=targets.y.size(1) if targets.classes is None else len(targets.classes),
        multilabel=targets.multilabel,
        targets=targets.names,
    )
    return data.with_notes(*targets.notes)


def retargeted(data: Dataset, request: Request) -> Dataset:
    """Applies `targets` and `target_kind` to data that has been packed already."""
    schema = data.schema
    if data.y is None or request.like or (request.targets, request.target_kind) == (None, None):
        return data
    if schema.classes is None:
        columns = _array_columns(data.y.numpy())
    else:
        codes = data.y.numpy()
        columns = [Column("y", [*schema.classes, None], codes % (len(schema.classes) + 1))]
    columns = [c._replace(name=n) for c, n in zip(columns, schema.targets, strict=False)] or columns
    if (names := named_columns(data.name, schema.targets, request)) is not None:
        columns = [columns[schema.targets.index(name)] for name in names]
    found = make_targets(data.name, columns, request, schema.target_kind)
    bare = replace(schema, classes=None, outputs=0, multilabel=False, targets=())
    found = found if found is None or schema.targets else found._replace(names=())
    return with_targets(data.without_field("y").with_schema(bare), found)


def named_columns(where: str, names: Sequence[str], request: Request) -> list[str | None] | None:
    """Which of `names` the caller or the model asks for, if either does. None marks one absent."""
    known = {key_of(name): name for name in names}
    if request.like is not None:
        return [known.get(key_of(name)) for name in request.like.targets]
    wanted = request.targets
    if wanted is None:
        return None
    if isinstance(wanted, str):  # a name may hold a comma itself
        wanted = [wanted] if key_of(wanted) in known else wanted.split(",")
    keys = list(dict.fromkeys(key_of(name) for name in wanted if name.strip()))
    if lacking := [name for name in wanted if name.strip() and key_of(name) not in known]:
        others = f"; there are {listing(names)}" if names else ", as its targets have no names"
        raise DataError(f"{where}: there is no target {lacking[0].strip()!r}{others}")
    return [known[key] for key in keys]


def array_targets(
    where: str, y: NDArray[Any], request: Request, kind: str | None = None
) -> Targets | None:
    """The targets in a [rows, T] array. `kind` is what the source says they are."""
    if request.like is None and named_columns(where, (), request) == []:
        return None
    found = make_targets(where, _array_columns(y), request, kind)
    return found and found._replace(names=())


def _array_columns(y: NDArray[Any]) -> list[Column]:
    found = (np.unique(cells, return_inverse=True) for cells in y.T)
    return [Column("y", [v if v == v else None for v in own.tolist()], at) for own, at in found]


def make_targets(
    where: str,
    columns: Sequence[Column],
    request: Request,
    kind: str | None = None,
    table: Records | None = None,
) -> Targets | None:
    """Encodes the columns. Bad cells are reported to `table`, or else raise at once.

    Outside a table, values have types: a float is a quantity even if it is whole.
    """
    like, notes = request.like, list[str]()
    if not any(column.present() for column in columns):
        if columns and like is None and request.targets:
            raise DataError(f"{where}: the target {columns[0].name} has no values")
        return None
    if table is not None:
        columns = [column.numbers() if column.is_numeric() else column for column in columns]
    if like is not None:
        kind = like.target_kind
        if len(columns) != (1 if like.classes else like.outputs):
            return None
    else:
        kind = request.target_kind or kind or _infer(where, columns, table is not None, notes)
        if kind == "classes" and len(columns) > 1:
            names = listing([column.name for column in columns])
            raise DataError(f"{where}: classes are one column, but the targets are {names}")

    fault = _FAULTS[kind]
    if kind == "classes" and table is not None and like is None:
        _require_one_spelling(where, columns[0])
        if request.target_kind is None and columns[0].is_numeric():
            fault = _stray_text
    for column in columns if like is None else ():
        if table is not None:
            table.check(column, fault)
        elif bad := column.rows(lambda value: fault(value) is not None):
            value = column.cell(row := bad[0])
            raise DataError(f"{where}, row {row}: {describe(column.name, value, fault(value))}")

    columns = [column.map(lambda v: None if fault(v) else v) for column in columns]
    classes = None
    if kind == "classes":
        column = columns[0].map(lambda v: int(v) if isinstance(v, float) else v)
        classes = sorted_values(column.present())
        y: NDArray[Any] = positions(column, classes)
    else:
        y = np.stack([column.floats() for column in columns], 1)
    own = tuple(column.name for column in columns)
    return Targets(torch.from_numpy(y), classes, kind == "multilabel", own, tuple(notes))


def _infer(where: str, columns: Sequence[Column], text: bool, notes: list[str]) -> str:
    if len(columns) > 1:
        if all(column.is_binary() for column in columns):
            return "multilabel"
        values = {v for column in columns for v in column.present()}
        if text and values <= {-1, 0, 1}:
            raise DataError(
                f"{where}: the targets hold -1, which may be a quantity, a no or a missing value; "
                'write 0, 1 or nothing, or say target_kind="regression" (--target-kind)'
            )
        numbers = [v for v in values if not isinstance(v, str)]
        stray = text and set(numbers) <= {0, 1} and all(c.is_numeric() for c in columns)
        return "multilabel" if stray else "regression"

    (column,) = columns
    numbers = [value for value in column.present() if isinstance(value, (int, float))]
    textual = not column.is_numeric() if text else len(numbers) < len(column.present())
    if textual or (numbers and set(numbers) <= {0, 1}):
        return "classes"
    if not numbers or any(isinstance(value, float) for value in numbers):
        return "regression"
    few = len(numbers) <= MOST_CLASSES
    if few and (not text or len(numbers) <= max(2, len(column.codes) // 2)):
        return "classes"
    found = f"{column.name} holds {len(numbers):,} different whole numbers"
    if text:
        raise DataError(f"{where}: {found}, which may be classes or quantities; {_SAY_KIND}")
    kind = "classes" if max(numbers) - min(numbers) < len(numbers) else "regression"
    notes.append(f"{found}, taken for {kind}; target_kind (--target-kind) changes that")
    return kind


def _require_one_spelling(where: str, column: Column) -> None:
    seen: dict[str, str] = {}
    for value in column.values:
        if isinstance(value, str) and seen.setdefault(value.lower(), value) != value:
            raise DataError(
                f"{where}: {column.name} holds both {seen[value.lower()]!r} and {value!r}; "
                "spell each class one way, and different classes with different letters"
            )


def _class_fault(value: Any) -> str | None:
    quantity = isinstance(value, float) and not value.is_integer()
    return "which is a quantity, not a class" if quantity else None


def _stray_text(value: Any) -> str | None:
    return _class_fault(value) or (
        number_fault(value) and 'among numbers (target_kind="classes" makes it a class)'
    )


def _bit_fault(value: Any) -> str | None:
    return None if value in (None, 0, 1) else "which is not 0 or 1"


_FAULTS: dict[str, Callable[[Any], str | None]] = {
    "classes": _class_fault,
    "multilabel": _bit_fault,
    "regression": number_fault,
}
