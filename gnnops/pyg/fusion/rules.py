"""How PyTorch's operations act on forms.

A rule takes the operation's arguments, and returns its result as a form or a tensor. It returns
None where it does not apply, and the operation then runs on the forms' values.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gnnops.ops.aggregate import edge_dot
from gnnops.ops.linear import linear
from gnnops.pyg.edges import SOURCE, TARGET
from gnnops.pyg.fusion.forms import (
    Ends,
    Form,
    Joined,
    Mapped,
    Plus,
    Relu,
    Times,
    is_per_edge,
    value_of,
    without_unread,
)

_FEW = 2**19  # on fewer numbers, more products take longer to call than they save
_COORDINATES = 4  # up to this width, a difference between neighbours may be of large numbers

# Functions of one number whose gradient is finite on the finite numbers of an unread row.
ELEMENTWISE = (
    *("abs", "clamp", "cos", "elu", "gelu", "leaky_relu", "selu", "sigmoid", "silu"),
    *("sin", "softplus", "square", "tanh"),
)


def is_dense(value: Any) -> bool:
    return type(value) in (Tensor, torch.nn.Parameter) and value.layout == torch.strided


def _readable(form: Ends) -> dict[int, Tensor]:
    edges = form.along.edges
    return {end: without_unread(edges, t, end, form.axis) for end, t in form.tables.items()}


def _on_tables(form: Ends, function: Callable[[Tensor], Tensor]) -> Ends:
    return Ends(form.along, {end: function(t) for end, t in _readable(form).items()}, form.axis)


def _is_one_end(form: Any) -> bool:
    return isinstance(form, Ends) and len(form.tables) == 1


def elementwise(function: Callable[..., Tensor], form: Any, *args: Any, **kwargs: Any) -> Any:
    if not _is_one_end(form) or any(
        isinstance(a, (Form, Tensor)) for a in (*args, *kwargs.values())
    ):
        return None
    return _on_tables(form, lambda table: function(table, *args, **kwargs))


def relu(form: Form, inplace: bool = False) -> Any:
    return elementwise(torch.relu, form) or Relu(form)


def dropout(form: Form, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    return form if p == 0 or (not training and 0 < p <= 1) else None


def _operands(a: Any, b: Any) -> tuple[Form, Any] | None:
    """A form, and the other operand in its dtype and with its dimensions."""
    form, other = (a, b) if isinstance(a, Form) else (b, a)
    if isinstance(other, (int, float)):
        return form, other
    if isinstance(other, Form):
        if other.along is not form.along or len(other.shape) != len(form.shape):
            return None
        if other.axis != form.axis:
            return None
    elif not is_dense(other) or other.dim() > len(form.shape):
        return None
    dtype = form.dtype
    if other.dtype != dtype:
        dtype = torch.promote_types(dtype, other.dtype) if len(other.shape) else dtype
        if other.dtype.is_complex:
            return None
        form, other = _cast(form, dtype), _cast(other, dtype)
        if form is None or other is None:
            return None
    if len(other.shape) < len(form.shape):
        if not other.dim() and other.is_cpu:  # may meet a tensor of any device
            other = other.to(form.along.edges.index.device)
        other = other[(None,) * (len(form.shape) - other.dim())]
    sizes = zip(form.shape, other.shape, strict=True)
    return (form, other) if all(n == m or 1 in (n, m) for n, m in sizes) else None


def _cast(operand: Any, dtype: torch.dtype) -> Any:
    if operand.dtype == dtype or isinstance(operand, Tensor):
        return operand if isinstance(operand, Form) else operand.to(dtype)
    return _on_tables(operand, lambda table: table.to(dtype)) if _is_one_end(operand) else None


def add(a: Any, b: Any) -> Any:
    if (operands := _operands(a, b)) is None:
        return None
    form, other = operands
    if isinstance(form, Ends) and isinstance(other, Ends) and form.shape == other.shape:
        tables = dict(form.tables)
        for end, table in other.tables.items():
            tables[end] = tables[end] + table if end in tables else table
        return Ends(form.along, tables, form.axis)
    total = Plus(form, other)
    if isinstance(form, Ends) and total.shape == form.shape and not is_per_edge(other, form.axis):
        end = max(form.tables)
        return Ends(form.along, form.tables | {end: form.tables[end] + other}, form.axis)
    return total


def sub(a: Any, b: Any) -> Any:
    if _is_one_end(a) and _is_one_end(b) and a.width <= _COORDINATES:
        return None  # subtracting after a sum or a product would lose their digits
    if isinstance(a, Form) and isinstance(b, Form) and a.dtype.itemsize == 2:
        return None  # and half types have none to lose
    if isinstance(b, Form):
        return add(a, neg(b))
    signed = isinstance(b, (int, float)) or (is_dense(b) and b.is_floating_point())
    return add(a, -b) if signed else None


def neg(form: Form) -> Any:
    if isinstance(form, Ends):
        return Ends(form.along, {end: -table for end, table in form.tables.items()}, form.axis)
    return Times(form, -1)


def mul(a: Any, b: Any) -> Any:
    if (operands := _operands(a, b)) is None:
        return None
    form, other = operands
    if isinstance(form, Ends) and not is_per_edge(other, form.axis):
        return _on_tables(form, lambda table: table * other)
    if isinstance(form, Ends) and isinstance(other, Ends) and len(form.tables | other.tables) == 1:
        return _on_tables(form, partial(torch.mul, *_readable(other).values()))
    return Times(form, other)


def div(a: Any, b: Any) -> Any:
    if not isinstance(a, Form):
        return None
    if isinstance(b, (int, float)):
        return mul(a, 1 / b) if b else None
    if not (isinstance(b, Form) or is_dense(b)) or b.shape.numel() >= a.shape.numel():
        return None
    # The inverse of a small half-precision number is infinite.
    wide = a.dtype in (torch.float32, torch.float64)
    if not wide or (b.dtype != a.dtype and (b.dtype.is_floating_point or b.dtype.is_complex)):
        return None
    return mul(a, value_of(b).to(a.dtype).reciprocal())


def _mapped(
    form: Form, function: Callable[[Tensor], Tensor], row: Sequence[int], moves: bool
) -> Any:
    """A linear function of each row, which it leaves in the shape `row`."""
    if form.axis:
        return None
    if isinstance(form, Ends):
        return Ends(form.along, {end: function(t) for end, t in form.tables.items()}, 0)
    if not moves and torch.is_autocast_enabled(form.along.edges.index.device.type):
        return None  # the result's dtype is autocast's choice
    return Mapped(form, function, row, moves)


def reshape(form: Form, *sizes: Any) -> Any:
    shape = list(sizes[0] if len(sizes) == 1 and isinstance(sizes[0], Sequence) else sizes)
    if not shape or not all(type(size) is int and (size > 0 or size == -1) for size in shape):
        return None
    if shape.count(-1) == 1:
        shape[shape.index(-1)] = form.shape.numel() // -math.prod(shape)
    if shape[0] != form.shape[0] or -1 in shape or math.prod(shape) != form.shape.numel():
        return None
    if tuple(shape) == form.shape:
        return form
    return _mapped(form, lambda rows: rows.reshape(rows.size(0), *shape[1:]), shape[1:], True)


def _row_dim(dim: Any, dims: int) -> int | None:
    """`dim` counted from the front, if it is one of the dimensions of a row."""
    return dim % dims if type(dim) is int and -dims < dim < dims and dim else None


def unsqueeze(form: Form, dim: Any) -> Any:
    dim = _row_dim(dim, len(form.shape) + 1)
    return dim and reshape(form, *form.shape[:dim], 1, *form.shape[dim:])


def squeeze(form: Form, dim: Any) -> Any:
    if (dim := _row_dim(dim, len(form.shape))) is None:
        return None
    return reshape(form, [size for i, size in enumerate(form.shape) if i != dim or size != 1])


def flatten(form: Form, start_dim: int) -> Any:
    dim = _row_dim(start_dim, len(form.shape))
    return dim and reshape(form, *form.shape[:dim], -1)


def getitem(form: Any, key: Any) -> Any:
    if not isinstance(form, Ends) or not isinstance(key, tuple) or len(key) < 2 or form.axis:
        return None
    if not all(part is None or type(part) in (int, slice) for part in key[1:]):
        return None
    indexed = sum(part is not None for part in key[1:])
    whole = isinstance(key[0], slice) and key[0] == slice(None)
    if not (whole or (key[0] is Ellipsis and indexed < len(form.shape))):
        return None
    found = _mapped(form, lambda rows: rows[key], (), True)
    return found if found.shape.numel() else None


def total(form: Form, dim: Any, keepdim: bool = False) -> Any:
    if (dim := _row_dim(dim, len(form.shape))) is None:
        return None
    if dim == len(form.shape) - 1 and (products := _edge_dots(form)) is not None:
        return products.unsqueeze(-1) if keepdim else products
    row = [*form.shape[1:dim], *[1] * keepdim, *form.shape[dim + 1 :]]
    return _mapped(form, lambda rows: rows.sum(dim, keepdim), row, False)


def mean(form: Form, dim: Any, keepdim: bool = False) -> Any:
    found = total(form, dim, keepdim)
    if isinstance(found, Form):
        return div(found, form.shape[dim])
    return None if found is None else found / form.shape[dim]


def _edge_dots(form: Form) -> Tensor | None:
    """The sums over the last dimension, if `form` is a source's row times a target's."""
    if not isinstance(form, Times) or form.axis or len(form.shape) > 3:
        return None
    left, right = form.left, form.right
    if not (isinstance(left, Ends) and isinstance(right, Ends)) or left.shape != right.shape:
        return None
    tables, edges = left.tables | right.tables, form.along.edges
    if not (_is_one_end(left) and _is_one_end(right) and len(tables) == 2):
        return None
    if len(form.shape) == 2:
        return edge_dot(tables[SOURCE], tables[TARGET], edges.graph)
    heads = zip(tables[SOURCE].unbind(1), tables[TARGET].unbind(1), strict=True)
    return torch.stack([edge_dot(source, target, edges.graph) for source, target in heads], 1)


def cat(tensors: Sequence[Any], dim: int) -> Any:
    like = next(part for part in tensors if isinstance(part, Form))
    if like.axis or _row_dim(dim, len(like.shape)) != len(like.shape) - 1:
        return None
    for part in tensors:
        ours = (
            (part.along, part.axis) == (like.along, 0) if isinstance(part, Form) else is_dense(part)
        )
        if not ours or part.dtype != like.dtype or part.shape[:-1] != like.shape[:-1]:
            return None
        if not part.shape[-1]:
            return None
    return Joined(tensors, like)


def affine(input: Any, weight: Any, bias: Any = None) -> Any:
    form = input
    if not (isinstance(form, Form) and is_dense(weight) and (bias is None or is_dense(bias))):
        return None
    if form.axis or len(form.shape) < 2 or weight.shape[1:] != form.shape[-1:] or not len(weight):
        return None
    if form.along.edges.size < max(form.along.edges.counts):
        return None  # the product is cheaper on the edges
    if isinstance(form, Ends):
        tables = _readable(form)
        first = min(tables)
        mapped = {e: linear(t, weight, bias if e == first else None) for e, t in tables.items()}
        return Ends(form.along, mapped, 0)
    if isinstance(form, Joined):
        is_sparse = form.along.edges.size < 4 * min(form.along.edges.counts)
        return (
            None
            if is_sparse and form.shape.numel() < _FEW
            else _affine_of_parts(form, weight, bias)
        )
    row = (*form.shape[1:-1], weight.size(0))
    out = _mapped(form, lambda rows: linear(rows, weight), row, False)
    return out if out is None or bias is None else add(out, bias)


def _affine_of_parts(form: Joined, weight: Tensor, bias: Tensor | None) -> Any:
    """A map of [a ‖ b] is a sum of two maps. That of a node's row runs once for each node."""
    pieces = zip(form.parts, weight.split([part.shape[-1] for part in form.parts], 1), strict=True)
    out, rest = None, []
    for part, piece in pieces:
        if isinstance(part, Ends):
            term = affine(part, piece, bias if out is None else None)
            out = term if out is None else add(out, term)
        else:
            rest.append((value_of(part), piece))
    if out is None or not rest:
        return out
    values, weights = (torch.cat(column, -1) for column in zip(*rest, strict=True))
    return add(out, linear(values, weights))


def matmul(a: Any, b: Any) -> Any:
    return affine(a, b.T) if is_dense(b) and b.dim() == 2 else None


RULES: dict[str, Callable[..., Any]] = {
    "add": add,
    "sub": sub,
    "neg": neg,
    "mul": mul,
    "div": div,
    "relu": relu,
    "dropout": dropout,
    "contiguous": lambda form: form,
    "view": reshape,
    "reshape": reshape,
    "unsqueeze": unsqueeze,
    "squeeze": squeeze,
    "flatten": flatten,
    "getitem": getitem,
    "sum": total,
    "mean": mean,
    "cat": cat,
    "linear": affine,
    "matmul": matmul,
    "mm": matmul,
}
