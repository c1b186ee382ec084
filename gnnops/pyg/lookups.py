"""Modules that add up an embedding for each column of their input, as OGB's encoders do.

Such a module's `forward` is first run on symbols. If it gives a sum of lookups, then a few columns
at a time share one table of all their sums, so that each row is written once.
"""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn

from gnnops._compat import has_global_hooks, is_hooked
from gnnops.ops.aggregate import reduce_over
from gnnops.plans.graph import Plan, plan_index
from gnnops.pyg.edges import once
from gnnops.pyg.fusion.stand_ins import is_features, is_index, is_traced
from gnnops.pyg.fusion.vetting import names_in

_MOST_SUMS = 512  # the rows of a shared table, which then stays in the cache
_FEWEST_ROWS = 1024  # below this, planning costs more than it saves


class _Input:
    def __init__(self, shape: torch.Size) -> None:
        self.shape = shape

    def size(self, dim: int) -> int:
        return self.shape[dim]

    def dim(self) -> int:
        return 2

    def __getitem__(self, key: Any) -> "_Column":
        rows, column = key
        if rows not in (slice(None), ...) or type(column) is not int:
            raise TypeError
        return _Column(range(self.shape[1])[column])


class _Column:
    def __init__(self, number: int) -> None:
        self.number = number

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = [*args[2:], *(kwargs or {}).items()]
        changed = set(options) - {("norm_type", 2.0), ("padding_idx", None), ("max_norm", None)}
        changed -= {("scale_grad_by_freq", False), ("sparse", False)}
        if function is not nn.functional.embedding or changed or not is_features(args[1]):
            raise TypeError
        return _Sum([(args[0].number, args[1])])


class _Sum:
    def __init__(self, terms: list[tuple[int, Tensor]]) -> None:
        self.terms = terms

    def __add__(self, other: Any) -> "_Sum":
        return _Sum(self.terms + ([] if type(other) is int and other == 0 else other.terms))

    __radd__ = __add__

    def __iadd__(self, other: Any) -> "_Sum":
        self.terms = (self + other).terms
        return self


def holds_only_embeddings(module: nn.Module) -> bool:
    """Whether the submodules are plain embeddings, on which a call with symbols has no effect."""
    parts = list(module.modules())[1:]
    kinds = (nn.Embedding, nn.ModuleList, nn.ModuleDict)
    return bool(parts) and all(type(part) in kinds and not is_hooked(part) for part in parts)


def may_look_up(cls: Any) -> bool:
    """Whether the `forward` of `cls` takes one argument, and can reach only submodules."""
    code = getattr(cls.forward, "__code__", None)
    if code is None or code.co_argcount != 2 or cls.forward.__closure__:
        return False
    names = names_in(code)
    harmless = names.globals <= {"enumerate", "len", "range", "sum", "zip"}
    calls = [name for name in names.attributes if hasattr(cls, name)]
    return harmless and not (names.stored or calls or names.attributes & {"append", "update"})


def _plans(index: Tensor, groups: Any) -> list[Plan] | None:
    """For each group of (column, size), the plan that takes a shared table's rows to ours."""
    lows, highs = torch.stack(index.T.contiguous().aminmax(dim=1)).tolist()
    if any(lows[i] < 0 or highs[i] >= size for group in groups for i, size in group):
        return None
    plans = []
    for group in groups:
        code = index[:, group[0][0]]
        for column, size in group[1:]:
            code = torch.add(index[:, column], code, alpha=size)
        plans.append(plan_index(code, _rows(group)).transposed())
    return plans


def _rows(group: Any) -> int:
    return math.prod(size for _, size in group)


def _looked_up(terms: list[tuple[int, Tensor]], index: Tensor) -> Tensor | None:
    if len({(table.shape[1:], table.dtype, table.device) for _, table in terms}) > 1:
        return None
    groups: list[tuple[tuple[int, int], ...]] = []
    tables: list[Tensor] = []
    for column, table in terms:
        if groups and _rows(groups[-1]) * len(table) <= _MOST_SUMS:
            groups[-1] += ((column, len(table)),)
            tables[-1] = (tables[-1][:, None] + table).flatten(0, 1)
        else:
            groups.append(((column, len(table)),))
            tables.append(table)
    plans = once(("lookups", *groups), [index], lambda columns: _plans(columns, groups))
    if plans is None:
        return None  # PyTorch names the bad index
    out, *others = map(reduce_over, tables, plans)
    for other in others:
        out = out.add_(other)
    return out


def with_lookups(original: Callable[..., Any]) -> Callable[..., Any]:
    """A `forward` for a class that passes `may_look_up`."""

    @wraps(original)
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        index = args[0] if len(args) == 1 and not kwargs and not is_traced() else None
        if index is not None and is_index(index, 2) and len(index) >= _FEWEST_ROWS:
            try:
                quiet = holds_only_embeddings(self) and not has_global_hooks()
                terms = original(self, _Input(index.shape)).terms if quiet else []
            except Exception:  # it does something else, or the real call will say what is wrong
                terms = []
            if terms and (out := _looked_up(terms, index)) is not None:
                return out
        return original(self, *args, **kwargs)

    return forward
