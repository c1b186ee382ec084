"""Whether a method can be given a `Deferred` in place of a tensor, judged from its code.

It can if everything that it may reach is a plain PyTorch operation that writes over nothing.
"""

import builtins
import dis
import math
import sys
from collections.abc import Iterator
from functools import cache
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized

from gnnops._compat import is_hooked, submodules
from gnnops.pyg.fusion.rebinding import Namespace, rebound

# Functions that take a `Deferred` although their code would not pass.
TRUSTED: set[Any] = set()

_PLAIN = (type(None), bool, int, float, str, slice, range, torch.dtype, torch.device)
_BUILTINS = {
    *("abs", "all", "any", "bool", "enumerate", "float", "hasattr", "int", "len", "list", "max"),
    *("min", "range", "reversed", "round", "slice", "sum", "super", "tuple", "zip"),
}
_LIBRARIES = (torch, nn, nn.functional, math)
_OPERATIONS = ("torch", "torch.nn.functional", "torch.functional", "torch._C._nn", "math")
_REFUSED = {"apply", "backward", "data", "is_tensor", "numpy", "register_hook", "retain_grad"}
_GROWING = {"append", "extend", "insert"}
_TENSOR_NAMES = frozenset(dir(Tensor))
_MODULE_NAMES = frozenset(dir(nn.Module)) - {"forward"}


class Names(NamedTuple):
    """What a function's code mentions."""

    globals: frozenset[str]
    attributes: frozenset[str]
    stored: frozenset[str]  # the attributes that it sets
    obstacle: str | None


def _instructions(code: CodeType) -> Iterator[tuple[CodeType, dis.Instruction]]:
    yield from ((code, instruction) for instruction in dis.get_instructions(code))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


@cache
def names_in(code: CodeType) -> Names:
    found: dict[str, set[str]] = {"GLOBAL": set(), "ATTR": set(), "STORE_ATTR": set()}
    obstacle, before = None, ""
    for inner, step in _instructions(code):
        name, keywords = step.opname, [c for c in inner.co_consts if type(c) is tuple]
        if name == "LOAD_GLOBAL":
            found["GLOBAL"].add(step.argval)
        elif name in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            found["ATTR"].add(step.argval)
            if step.argval in _GROWING and before in ("LOAD_ATTR", "LOAD_GLOBAL"):
                obstacle = "adds to a list that outlives it"
        elif name == "STORE_ATTR":
            found["STORE_ATTR"].add(step.argval)
        elif name in ("STORE_GLOBAL", "IMPORT_NAME") or (
            name == "STORE_DEREF" and step.argval in code.co_freevars
        ):
            obstacle = f"reaches outside itself for {step.argval}"
        elif (
            name.startswith(("INPLACE_", "STORE_SUBSCR", "STORE_SLICE"))
            or (name == "BINARY_OP" and step.argrepr.endswith("="))
            or any("out" in names or "inplace" in names for names in keywords)
        ):
            obstacle = "works in place"
        before = name
    for name in sorted(found["ATTR"]):
        if name.endswith("_") and not name.startswith("__"):
            obstacle = "works in place"
        elif name in _REFUSED:
            obstacle = f"uses {name}"
    return Names(*map(frozenset, found.values()), obstacle)  # type: ignore[call-arg, arg-type]


@cache
def _members(library: str, used: frozenset[str]) -> list[str]:
    """The names in `used` that may stand for something of a module's, not for a tensor's method."""
    return sorted((used - _TENSOR_NAMES) & vars(sys.modules[library]).keys())


def is_plain(value: Any) -> bool:
    """Whether `value` is data, and cannot keep or call anything."""
    if isinstance(value, (Tensor, *_PLAIN)):
        return True
    return (isinstance(value, tuple) or (type(value) is list and bool(value))) and all(
        isinstance(item, _PLAIN) or (isinstance(value, tuple) and is_plain(item)) for item in value
    )


class Vetting:
    """One search through what methods of a layer can reach, as the layer is now."""

    def __init__(self) -> None:
        self._seen: set[Any] = set()
        self.stored: list[tuple[nn.Module, str]] = []  # where a `Deferred` may be left behind

    def method(self, owner: nn.Module, name: str) -> str | None:
        """What keeps this attribute of `owner` from being given a `Deferred`, if anything."""
        return self._attribute(owner, name, frozenset())

    def _attribute(self, owner: nn.Module, name: str, used: frozenset[str]) -> str | None:
        # Not getattr, which would run a parametrization.
        for table in (owner.__dict__, submodules(owner)):
            if name in table:
                return self._value(table[name], name, owner, used)
        if name in _MODULE_NAMES:
            return None
        member = getattr(type(owner), name, None)
        if isinstance(member, property):
            member = None if is_parametrized(owner, name) else member.fget
        return self._value(member, name, owner, used)

    def _value(self, value: Any, name: str, owner: nn.Module, used: frozenset[str]) -> str | None:
        if type(value) is list and used & _GROWING and not all(type(one) is str for one in value):
            return f"adds to {name}"
        if is_plain(value):
            return None
        if isinstance(value, nn.Module):
            return self._module(value, name, used)
        if isinstance(value, (ModuleType, Namespace)):
            return self._library(value, name, owner, used)
        if isinstance(value, MethodType) and isinstance(value.__self__, nn.Module):
            value, owner = value.__func__, value.__self__
        if isinstance(value, (FunctionType, BuiltinFunctionType)):
            if value in TRUSTED or value.__module__ in _OPERATIONS:
                return f"uses {name}" if value is torch.is_tensor else None
            if isinstance(value, FunctionType) and not str(value.__module__).startswith("torch."):
                return self._function(rebound(value), owner)
        if isinstance(value, type) and (issubclass(value, Exception) or isinstance(owner, value)):
            return None
        return f"uses {name}"

    def _is_new(self, *key: Any) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _function(self, function: FunctionType, owner: nn.Module) -> str | None:
        if not self._is_new(function, id(owner)):
            return None
        names = names_in(function.__code__)
        if names.obstacle:
            return names.obstacle
        self.stored += [(module, name) for name in names.stored for module in owner.modules()]
        reached = [("a default", value) for value in function.__defaults__ or ()]
        reached += (function.__kwdefaults__ or {}).items()
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        reached += zip(function.__code__.co_freevars, cells, strict=True)
        for name in sorted(names.globals):
            try:
                reached.append((name, function.__globals__[name]))
            except KeyError:
                if name not in _BUILTINS:
                    reached.append((name, getattr(builtins, name, None)))
        if "super" in names.globals:
            bases = [vars(base) for base in type(owner).__mro__]
            reached += [(n, base[n]) for n in names.attributes for base in bases if n in base]
        for name, value in reached:
            if obstacle := self._value(value, name, owner, names.attributes):
                return obstacle
        for name in sorted(names.attributes):
            if obstacle := self._attribute(owner, name, names.attributes):
                return obstacle
        return None

    def _library(self, library: Any, name: str, owner: nn.Module, used: frozenset[str]) -> Any:
        if not (library in _LIBRARIES or isinstance(library, Namespace)):
            return f"uses {name}"
        if not self._is_new(library.__name__, used):
            return None
        for member in _members(library.__name__, used):
            if obstacle := self._value(getattr(library, member), member, owner, used):
                return obstacle
        return None

    def _module(self, module: nn.Module, name: str, used: frozenset[str]) -> str | None:
        if not self._is_new(id(module), used):
            return None
        if is_hooked(module):
            return f"calls {name}, which has a hook"
        if module.__dict__.get("inplace"):
            return "works in place"
        forward = type(module).forward
        if forward in TRUSTED or str(forward.__module__).startswith("torch.nn.modules."):
            for key, child in submodules(module).items():
                if obstacle := self._value(child, f"{name}.{key}", module, used):
                    return obstacle
            return None
        for member in sorted(used | {"forward"}):
            if obstacle := self._attribute(module, member, used):
                return obstacle
        return None
