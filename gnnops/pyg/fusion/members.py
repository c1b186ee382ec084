"""What a subclass adds to one of PyG's layers, or to a user's, to run it on a plan."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from torch_geometric.nn import MessagePassing

from gnnops._compat import COLLECTING
from gnnops.plans.graph import Graph
from gnnops.pyg.edges import PASS, as_constant
from gnnops.pyg.fusion import propagate
from gnnops.pyg.fusion.rebinding import rebound_methods
from gnnops.pyg.fusion.stand_ins import is_traced, stand_ins
from gnnops.pyg.watching import is_watched

_STEPS = ("propagate", "edge_updater")
_SETTINGS = {"explain": None, "decomposed_layers": 1}


def is_pygs(method: Any) -> bool:
    """Whether `method` is `MessagePassing`'s, or the version that PyG generates for a class."""
    name = getattr(method, "__name__", "")
    function = getattr(method, "__func__", method)
    generated = name in _STEPS and str(function.__module__).endswith(f"_{name}")
    return generated or function is getattr(MessagePassing, name, None)


def own_step(cls: type) -> str | None:
    """The part of PyG's `propagate` that `cls` replaces, if it does."""
    members = ((name, getattr(cls, name, None)) for name in (*_STEPS, *COLLECTING))
    return next((name for name, member in members if member and not is_pygs(member)), None)


def forget_pygs_steps(layer: Any) -> None:
    """An explainer leaves PyG's `propagate` on the instance, where it would hide the class's."""
    found = layer.__dict__.get("propagate")
    if found and (is_pygs(found) or getattr(found, "__func__", None) is type(layer).propagate):
        del layer.propagate


def recall_pygs_steps(layer: Any) -> None:
    """Undoes `forget_pygs_steps`. PyG's setters put back what the settings need."""
    for name, neutral in _SETTINGS.items():
        if (value := getattr(layer, name)) != neutral:
            setattr(layer, name, neutral)
            setattr(layer, name, value)


def _is_aside(layer: Any) -> bool:
    return is_traced() or is_watched(layer)


def _as_edge_index(value: Any, traced: bool) -> Any:
    if not isinstance(value, Graph):
        return value
    return value.edge_index if traced else as_constant(value.edge_index, value)


def _in_a_pass(inner: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(inner)  # PyG's to_hetero and model summaries read the signature
    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        traced = is_traced()
        args = tuple([_as_edge_index(value, traced) for value in args])
        kwargs = {name: _as_edge_index(value, traced) for name, value in kwargs.items()}
        if traced or PASS.get() is not None:
            return inner(self, *args, **kwargs)
        token = PASS.set({})
        try:
            return inner(self, *args, **kwargs)
        finally:
            PASS.reset(token)

    return forward


def _step(cls: type, name: str) -> Callable[..., Any]:
    ours, general = getattr(propagate, name), getattr(MessagePassing, name)

    def step(self: Any, edge_index: Any, size: Any = None, **kwargs: Any) -> Any:
        found = None if _is_aside(self) else ours(self, edge_index, size, kwargs)
        if found is not None:
            return found[0]
        # The version that PyG generates for a class neither explains nor decomposes.
        special = name == "propagate" and (self.explain or self.decomposed_layers != 1)
        return (general if special else getattr(cls, name))(self, edge_index, size=size, **kwargs)

    step.__name__ = name
    return step


def _keeping_our_steps(inherited: Any) -> property:
    def setter(layer: Any, value: Any) -> None:
        inherited.fset(layer, value)
        forget_pygs_steps(layer)

    return property(inherited.fget, setter)


def layer_members(cls: Any, around: Callable[..., Any] | None = None) -> dict[str, Any]:
    """The members of a subclass of `cls`, a `MessagePassing` with no `own_step`.

    `around(cls, forward)` may wrap the `forward` that runs in a pass.
    """
    members = rebound_methods(cls, stand_ins(cls), _is_aside)
    forward = members.get("forward", cls.forward)
    members["forward"] = _in_a_pass(forward if around is None else around(cls, forward))
    members |= {name: _step(cls, name) for name in _STEPS}
    return members | {name: _keeping_our_steps(getattr(cls, name)) for name in _SETTINGS}


def module_members(cls: type) -> dict[str, Any]:
    """The members of a subclass of any other module: none, unless it calls PyG's functions."""
    return rebound_methods(cls, stand_ins(cls), lambda _: is_traced())
