"""Values for each edge that are kept as formulas, and their reduction on the kernels.

A form has one row for each edge along its `axis`. `value()` computes those rows. `total()` reduces
them into their targets, without computing them if the formula is one that `aggregate` has.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gnnops.ops import groups
from gnnops.ops.aggregate import aggregate, reduce_over
from gnnops.plans.graph import Graph
from gnnops.pyg.edges import SOURCE, TARGET, Edges

LINEAR = ("sum", "mean")
_MOST_HEADS = 16  # each takes a call of the kernel
_WIDER = {torch.float16: torch.float, torch.bfloat16: torch.float, torch.float: torch.double}
_WIDE, _CACHED = 8, 2**19


@dataclass
class Along:
    """The edges of one call of `propagate`, and what became of its messages."""

    edges: Edges
    stored: int = 0  # the most numbers for each edge that were gathered
    cause: str = ""  # the operation that needed them


class Form:
    def __init__(self, along: Along, shape: Sequence[int], axis: int, dtype: torch.dtype) -> None:
        self.along, self.shape, self.axis, self.dtype = along, torch.Size(shape), axis, dtype
        self._value: Tensor | None = None

    @property
    def width(self) -> int:
        return self.shape.numel() // self.shape[self.axis]

    def value(self) -> Tensor:
        if self._value is None:
            self._value = self._compute()
        return self._value

    def total(self, how: str, weight: Tensor | None = None) -> Tensor:
        """For each target, the reduction of `weight * value()`. `weight` passes `is_weight`."""
        found = self._fused(how, weight)
        return reduced(self.along, self.value(), self.axis, how, weight) if found is None else found

    @abstractmethod
    def _compute(self) -> Tensor: ...

    @abstractmethod
    def _fused(self, how: str, weight: Tensor | None) -> Tensor | None: ...


def value_of(operand: Any) -> Any:
    return operand.value() if isinstance(operand, Form) else operand


def is_per_edge(operand: Any, axis: int) -> bool:
    """Whether an operand of a form differs between edges. Tensors have the form's dimensions."""
    return isinstance(operand, Form) or (isinstance(operand, Tensor) and operand.size(axis) > 1)


def is_weight(operand: Form | Tensor, shape: torch.Size, axis: int) -> bool:
    """Whether a factor of messages of this shape has one number for each edge, or for each head."""
    if operand.shape.numel() == shape[axis]:
        return True
    return (
        axis == 0
        and len(shape) == 3
        and operand.shape[2] == 1 < shape[2]
        and (shape[1] <= _MOST_HEADS)
    )


def _skips_plan(rows: Tensor, axis: int, nodes: int) -> bool:
    """Whether the CPU's kernel for an index is faster than a plan's: along another axis, on narrow
    rows, or if the nodes' rows stay in the cache."""
    width = rows.numel() // rows.size(axis)
    return rows.is_cpu and (axis > 0 or width < _WIDE or nodes * width < _CACHED)


def gathered(edges: Edges, table: Tensor, end: int, axis: int) -> Tensor:
    """The row of `table` at this end of each edge."""
    if _skips_plan(table, axis, table.size(axis)):
        return groups.take_rows(table, edges.nodes[end], axis)
    plan = edges.groups(end).transposed()
    if axis == 0:
        return reduce_over(table, plan)
    return reduce_over(table.movedim(axis, 0), plan).movedim(0, axis).contiguous()


def without_unread(edges: Edges, table: Tensor, end: int, axis: int) -> Tensor:
    """Finite numbers in the rows that no edge reads, where a degree's inverse is infinite."""
    rows = edges.unread(end)
    is_finite = not len(rows) or (
        table.is_cpu and math.isfinite(table.detach().index_select(axis, rows).sum())
    )
    return table if is_finite else table.index_fill(axis, rows, 0)


def reduced(along: Along, values: Tensor, axis: int, how: str, weight: Tensor | None) -> Tensor:
    """`Form.total` for rows that exist."""
    size = along.edges.counts[TARGET]
    if weight is None and how in LINEAR and _skips_plan(values, axis, size):
        combine = groups.SUM if how == "sum" else groups.MEAN
        return groups.reduce_rows(values, along.edges.nodes[TARGET], size, combine, axis)
    return _aggregated(Graph.from_plan(along.edges.groups(TARGET)), values, axis, how, weight)


def _aggregated(
    graph: Graph,
    table: Tensor,
    axis: int,
    how: str,
    weight: Tensor | None,
    attr: Tensor | None = None,
    **options: Any,
) -> Tensor:
    if axis:
        attr = None if attr is None else attr.movedim(axis, 0)
        weight = None if weight is None else weight.flatten()
        out = _aggregated(graph, table.movedim(axis, 0), 0, how, weight, attr, **options)
        return out.movedim(0, axis).contiguous()
    if attr is not None and attr.shape[1:] != table.shape[1:]:
        row = _broadcast(attr.shape[1:], table.shape[1:])
        table, attr = table.expand(-1, *row), attr.expand(-1, *row)
    if weight is None or weight.numel() == graph.num_edges:
        weight = None if weight is None else weight.flatten()
        return aggregate(table, graph, how, edge_weight=weight, edge_attr=attr, **options)
    heads = weight.size(1)
    tables = table.expand(-1, heads, -1).unbind(1)
    attrs = [None] * heads if attr is None else attr.expand(-1, heads, -1).unbind(1)
    outs = [
        aggregate(x, graph, how, edge_weight=weight, edge_attr=attr, **options)
        for x, weight, attr in zip(tables, weight.squeeze(2).T.contiguous(), attrs, strict=True)
    ]
    return torch.stack(outs, 1)


def _broadcast(a: Sequence[int], b: Sequence[int]) -> list[int]:
    return [m if n == 1 else n for n, m in zip(a, b, strict=True)]


class Ends(Form):
    """source[u] + target[v] for each edge u → v. One of the two tables may be missing."""

    def __init__(self, along: Along, tables: dict[int, Tensor], axis: int) -> None:
        first = next(iter(tables.values()))
        shape = list(first.shape)
        shape[axis] = along.edges.size
        super().__init__(along, shape, axis, first.dtype)
        self.tables = tables

    def only(self, end: int) -> Tensor | None:
        """The table of this end, if there is no other."""
        return self.tables.get(end) if len(self.tables) == 1 else None

    def _compute(self) -> Tensor:
        self.along.stored = max(self.along.stored, self.width)
        first, *rest = (
            gathered(self.along.edges, table, end, self.axis) for end, table in self.tables.items()
        )
        return first.add_(rest[0]) if rest else first

    def _fused(self, how: str, weight: Tensor | None) -> Tensor | None:
        edges, axis = self.along.edges, self.axis
        source, target = self.tables.get(SOURCE), self.tables.get(TARGET)
        if target is not None and weight is not None and how not in LINEAR:
            return None
        if target is None:
            return _aggregated(edges.graph, self.tables[SOURCE], axis, how, weight)
        # The two totals may cancel, as those of x_j - x_i do, so they are formed with more digits.
        cancels = how in LINEAR and (source is not None or self.dtype.itemsize == 2)
        wide = _WIDER.get(self.dtype, self.dtype) if cancels else self.dtype
        weight = None if weight is None else weight.to(wide)
        ones = _ones_total(self, how, weight, wide)
        out = without_unread(edges, target, TARGET, axis) * ones
        if source is not None:
            out = out + _aggregated(edges.graph, source.to(wide), axis, how, weight)
        return out.to(self.dtype)


def _ones_total(
    form: Form, how: str, weight: Tensor | None, dtype: torch.dtype | None = None
) -> Tensor:
    """`total` for a message of ones, shaped to broadcast."""
    if weight is not None:
        return reduced(form.along, weight, form.axis, how, None)
    degree = form.along.edges.graph.plan.in_degree()
    degree = degree if how == "sum" else degree.clamp(max=1)
    return degree.to(dtype or form.dtype).view(-1, *[1] * (len(form.shape) - form.axis - 1))


def _total(operand: Any, form: Form, how: str, weight: Tensor | None) -> Tensor:
    """`total` for any operand of `form`."""
    if isinstance(operand, Form):
        return operand.total(how, weight)
    if is_per_edge(operand, form.axis):
        return reduced(form.along, operand, form.axis, how, weight)
    return operand * _ones_total(form, how, weight)


def _at_targets(operand: Any, form: Form) -> Any:
    """An operand as a table for the targets or a constant, if it depends on nothing else."""
    if isinstance(operand, Ends) and (table := operand.only(TARGET)) is not None:
        return without_unread(form.along.edges, table, TARGET, form.axis)
    return None if is_per_edge(operand, form.axis) else operand


class Binary(Form):
    """A form combined with another, a tensor of as many dimensions, or a number."""

    combine: str

    def __init__(self, left: Form, right: Any) -> None:
        shaped = isinstance(right, (Form, Tensor))
        shape = _broadcast(left.shape, right.shape) if shaped else left.shape
        super().__init__(left.along, shape, left.axis, left.dtype)
        self.left, self.right = left, right

    def orders(self) -> list[tuple[Form, Any]]:
        both = isinstance(self.right, Form)
        return [(self.left, self.right)] + [(self.right, self.left)] * both

    def with_attr(self, how: str, weight: Tensor | None, **options: Any) -> Tensor | None:
        """The total as `aggregate` of a source's row and an edge's, if one operand is the first."""
        for one, other in self.orders():
            table = one.only(SOURCE) if isinstance(one, Ends) else None
            if table is not None and is_per_edge(other, self.axis):
                graph, attr = self.along.edges.graph, value_of(other)
                options |= {"combine": self.combine}
                return _aggregated(graph, table, self.axis, how, weight, attr, **options)
        return None


class Plus(Binary):
    combine = "add"

    def _compute(self) -> Tensor:
        return self.left.value() + value_of(self.right)

    def _fused(self, how: str, weight: Tensor | None) -> Tensor | None:
        if isinstance(self.right, Tensor) and (out := self.with_attr(how, weight)) is not None:
            return out
        shifts = weight is None and any(_at_targets(b, self) is not None for _, b in self.orders())
        if how in LINEAR or shifts:
            return self.left.total(how, weight) + _total(self.right, self, how, weight)
        return self.with_attr(how, weight)


class Times(Binary):
    combine = "mul"

    def _compute(self) -> Tensor:
        return self.left.value() * value_of(self.right)

    def _fused(self, how: str, weight: Tensor | None) -> Tensor | None:
        for one, other in self.orders():
            if how in LINEAR and (factor := _at_targets(other, self)) is not None:
                return one.total(how, weight) * factor
        for one, other in self.orders():
            if is_per_edge(other, self.axis) and is_weight(other, self.shape, self.axis):
                return one.total(
                    how, value_of(other) if weight is None else value_of(other) * weight
                )
        return self.with_attr(how, weight)


class Relu(Form):
    def __init__(self, inner: Form) -> None:
        super().__init__(inner.along, inner.shape, inner.axis, inner.dtype)
        self.inner = inner

    def _compute(self) -> Tensor:
        return self.inner.value().relu()

    def _fused(self, how: str, weight: Tensor | None) -> Tensor | None:
        inner = self.inner
        return (
            inner.with_attr(how, weight, activation="relu") if isinstance(inner, Binary) else None
        )


class Mapped(Form):
    """A linear function of each row, whose edges come first. If it only moves numbers about, it
    commutes with max and min too."""

    def __init__(
        self, inner: Form, function: Callable[[Tensor], Tensor], row: Sequence[int], moves: bool
    ) -> None:
        super().__init__(inner.along, (inner.shape[0], *row), 0, inner.dtype)
        self.inner, self.function, self.moves = inner, function, moves

    def _compute(self) -> Tensor:
        return self.function(self.inner.value())

    def _fused(self, how: str, weight: Tensor | None) -> Tensor | None:
        if not (self.moves or how in LINEAR):
            return None
        if weight is not None:
            if weight.numel() != self.shape[0]:
                return None
            weight = weight.reshape(-1, *[1] * (len(self.inner.shape) - 1))
        return self.function(self.inner.total(how, weight))


class Joined(Form):
    """Forms and tensors, concatenated along the last dimension, which is not the edges'."""

    def __init__(self, parts: Sequence[Form | Tensor], like: Form) -> None:
        shape = (*like.shape[:-1], sum(part.shape[-1] for part in parts))
        super().__init__(like.along, shape, like.axis, like.dtype)
        self.parts = parts

    def _compute(self) -> Tensor:
        return torch.cat([value_of(part) for part in self.parts], -1)

    def _fused(self, how: str, weight: Tensor | None) -> Tensor | None:
        return torch.cat([_total(part, self, how, weight) for part in self.parts], -1)
