"""Copies of a class's methods in which some of PyG's functions have stand-ins.

The copy runs the method's own code, so nothing changes for any other caller of those functions.
"""

import dis
from collections.abc import Callable
from functools import wraps
from inspect import getattr_static
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

StandIns = dict[Any, Any]

_REBOUND: WeakKeyDictionary[Any, FunctionType] = WeakKeyDictionary()


def _standing_in(value: Any, stand_ins: StandIns) -> Any:
    if isinstance(value, ModuleType) and value.__name__.startswith("torch_geometric"):
        return Namespace(value, stand_ins)
    return stand_ins.get(value, value) if isinstance(value, FunctionType) else value


class Namespace:
    """One of PyG's modules, as code that says `pyg.nn.global_add_pool` sees it."""

    __slots__ = ("_module", "_stand_ins")

    def __init__(self, module: ModuleType, stand_ins: StandIns) -> None:
        self._module, self._stand_ins = module, stand_ins

    def __getattr__(self, name: str) -> Any:
        return _standing_in(getattr(self._module, name), self._stand_ins)


class _Globals(dict[str, Any]):
    """A live view of a function's globals."""

    def __init__(self, original: dict[str, Any], stand_ins: StandIns) -> None:
        super().__init__({key: item for key, item in original.items() if key.startswith("__")})
        self.original, self.stand_ins = original, stand_ins

    def __missing__(self, name: str) -> Any:
        return _standing_in(self.original[name], self.stand_ins)


def _with_nested(code: CodeType) -> list[CodeType]:
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [code, *(inner for one in nested for inner in _with_nested(one))]


def _can_use(function: FunctionType, stand_ins: StandIns) -> bool:
    codes = _with_nested(function.__code__)
    names = {name for code in codes for name in code.co_names}
    found = [function.__globals__.get(name) for name in names]
    direct = any(isinstance(value, FunctionType) and value in stand_ins for value in found)
    dotted = any(isinstance(_standing_in(value, {}), Namespace) for value in found)
    if not (direct or (dotted and names & {original.__name__ for original in stand_ins})):
        return False
    steps = {step.opname for code in codes for step in dis.get_instructions(code)}
    return not (names & {"globals", "eval", "exec"} or steps & {"STORE_GLOBAL", "DELETE_GLOBAL"})


def _method(original: FunctionType, stand_ins: StandIns, is_aside: Callable[[Any], bool]) -> Any:
    scope = _Globals(original.__globals__, stand_ins)
    copy = FunctionType(original.__code__, scope, None, original.__defaults__, original.__closure__)
    copy.__kwdefaults__ = original.__kwdefaults__

    @wraps(original)
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return (original if is_aside(self) else copy)(self, *args, **kwargs)

    _REBOUND[method] = copy
    return method


def rebound_methods(
    cls: type, stand_ins: StandIns, is_aside: Callable[[Any], bool]
) -> dict[str, Any]:
    """The methods of `cls` that can use `stand_ins`, and now do unless `is_aside(self)`."""
    members = {name: getattr_static(cls, name, None) for name in dir(cls) if name != "__init__"}
    return {
        name: _method(member, stand_ins, is_aside)
        for name, member in members.items()
        if isinstance(member, FunctionType) and _can_use(member, stand_ins)
    }


def rebound(function: FunctionType) -> FunctionType:
    """The copy that a method from `rebound_methods` runs. Any other function is returned."""
    return _REBOUND.get(function, function)
