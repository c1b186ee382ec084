"""`Deferred`, which stands for `x_j` in a layer's `message` and records what is done to it."""

import inspect
import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from gnnops.pyg.fusion.forms import Form
from gnnops.pyg.fusion.rules import ELEMENTWISE, RULES, elementwise


class Deferred:
    """Acts as a tensor with a row for each edge, and computes the rows only if it must.

    Only code that passes `vetting` is given one, since it is not a `Tensor`, and since nothing may
    be written over between an operation and the time when it is carried out.
    """

    __slots__ = ("form",)

    def __init__(self, form: Form) -> None:
        self.form = form

    @property
    def shape(self) -> torch.Size:
        return self.form.shape

    @property
    def ndim(self) -> int:
        return len(self.form.shape)

    @property
    def dtype(self) -> torch.dtype:
        return self.form.dtype

    @property
    def device(self) -> torch.device:
        return self.form.along.edges.index.device

    def size(self, dim: int | None = None) -> Any:
        return self.form.shape if dim is None else self.form.shape[dim]

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return self.form.shape.numel()

    def is_floating_point(self) -> bool:
        return True

    def __len__(self) -> int:
        return self.form.shape[0]

    def __getattr__(self, name: str) -> Any:
        member = getattr(Tensor, name)
        if name.startswith("__"):
            raise AttributeError(name)
        return (
            partial(_call, name, member, self) if callable(member) else getattr(settled(self), name)
        )

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return _call(getattr(function, "__name__", ""), function, *args, **(kwargs or {}))


def _replaced(value: Any, replace: Callable[[Form], Any]) -> Any:
    if isinstance(value, Deferred):
        return replace(value.form)
    if type(value) in (list, tuple):
        return type(value)(_replaced(item, replace) for item in value)
    if type(value) is dict:
        return {key: _replaced(item, replace) for key, item in value.items()}
    return value


def settled(value: Any, cause: str = "") -> Any:
    """`value` with a tensor in place of each `Deferred` in it."""

    def compute(form: Form) -> Tensor:
        before, rows = form.along.stored, form.value()
        if form.along.stored > before:
            form.along.cause = cause
        return rows

    return _replaced(value, compute)


@cache
def _accepts(rule: Callable[..., Any], count: int, names: tuple[str, ...]) -> bool:
    try:
        inspect.signature(rule).bind(*range(count), **dict.fromkeys(names))
    except TypeError:
        return False
    return True


def _call(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    rule, found = RULES.get(name), None
    if args and not any(isinstance(value, Deferred) for value in kwargs.values()):
        forms = _replaced(args, lambda form: form)
        if rule is not None and _accepts(rule, len(args), tuple(kwargs)):
            found = rule(*forms, **kwargs)
        elif name in ELEMENTWISE:
            found = elementwise(function, *forms, **kwargs)
    if found is None:
        return function(*settled(args, name), **settled(kwargs, name))
    return Deferred(found) if isinstance(found, Form) else found


def _operator(name: str, function: Callable[..., Any], reflected: bool = False) -> Any:
    def method(*args: Any) -> Any:
        return _call(name, function, *(args[::-1] if reflected else args))

    return method


for _name in ("add", "sub", "mul", "truediv", "matmul", "pow", "floordiv", "mod"):
    _arguments = _name.replace("true", ""), getattr(operator, _name)
    setattr(Deferred, f"__{_name}__", _operator(*_arguments))
    setattr(Deferred, f"__r{_name}__", _operator(*_arguments, reflected=True))
for _name in ("neg", "pos", "abs", "getitem", "eq", "ne", "lt", "le", "gt", "ge", "contains"):
    setattr(Deferred, f"__{_name}__", _operator(_name, getattr(operator, _name)))
for _function in (bool, iter, repr, format, reversed):
    setattr(Deferred, f"__{_function.__name__}__", _operator("", _function))
