"""The subclasses that accelerated modules become. As it imports PyG, it is loaded when needed."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.nn.utils.parametrize import is_parametrized, type_before_parametrizations
from torch_geometric import nn as pyg

from gnnops.ops.linear import linear
from gnnops.pyg.forwards import is_leaving, light_gcn_embedding, with_ours, with_shortcut
from gnnops.pyg.fusion.members import (
    forget_pygs_steps,
    layer_members,
    module_members,
    own_step,
    recall_pygs_steps,
)
from gnnops.pyg.fusion.propagate import STORED, message_methods
from gnnops.pyg.fusion.stand_ins import POOLS
from gnnops.pyg.fusion.vetting import TRUSTED, Vetting
from gnnops.pyg.layers.base import Conv
from gnnops.pyg.layers.linear import PLAIN
from gnnops.pyg.layers.linear import Linear as OurLinear
from gnnops.pyg.lookups import holds_only_embeddings, may_look_up, with_lookups
from gnnops.pyg.watching import watcher

_ORIGINALS: dict[type, type] = {}
_FEW = 1024  # on fewer inputs, the time to call our kernel is more than it saves
_LINEAR = (nn.Linear, pyg.Linear)


def _linear_forward(self: Any, input: Tensor) -> Tensor:
    if type(input) is not Tensor or is_leaving() or not (is_compiling() or input.numel() > _FEW):
        return nn.functional.linear(input, self.weight, self.bias)
    return linear(input, self.weight, self.bias)


def _pyg_linear_forward(self: Any, x: Tensor) -> Tensor:
    return _linear_forward(self, x)


PLAIN.add(pyg.Linear)
TRUSTED.update((_linear_forward, _pyg_linear_forward, pyg.Linear.forward))
TRUSTED.add(OurLinear.forward)


def _members(cls: Any) -> dict[str, Any]:
    if cls in _LINEAR:
        return {"forward": _linear_forward if cls is nn.Linear else _pyg_linear_forward}
    if issubclass(cls, (Conv, torch.jit.ScriptModule, torch.fx.GraphModule)):
        return {}
    if cls is pyg.LightGCN:
        return {"get_embedding": light_gcn_embedding}
    if not issubclass(cls, pyg.MessagePassing):
        return {"forward": with_lookups(cls.forward)} if may_look_up(cls) else module_members(cls)
    if own_step(cls):
        return {}
    members = layer_members(cls, with_shortcut)
    return members | {"forward": with_ours(cls, members["forward"])}


@cache
def accelerated_class(cls: Any) -> Any:
    """A subclass of `cls` with the same name, or `cls` itself if there is nothing to change."""
    if cls in _ORIGINALS or not (members := _members(cls)):
        return cls

    def reduce(self: Any, protocol: int) -> Any:
        found = cls.__reduce_ex__(self, protocol)
        is_usual = type(self) is subclass and found[1][:1] == (subclass,)
        return (blank, (cls,), *found[2:]) if is_usual else found

    names = {name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")}
    subclass = type(cls)(cls.__name__, (cls,), members | names | {"__reduce_ex__": reduce})
    _ORIGINALS[subclass] = cls
    if cls in _LINEAR:
        PLAIN.add(subclass)
    return subclass


def blank(cls: type) -> Any:
    """What a pickle or a copy of an accelerated module starts from."""
    return object.__new__(accelerated_class(cls))


def __getattr__(name: str) -> Any:
    """Older pickles name their classes in this module."""
    if name.endswith("Conv") or name == "Linear":
        return accelerated_class(getattr(pyg, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _become(module: nn.Module, cls: type) -> None:
    if cls is type_before_parametrizations(module):
        return
    if is_parametrized(module):  # whose own class must stay on top, to be removed again
        cls = type(type(module).__name__, (cls,), dict(vars(type(module))))
    module.__class__ = cls


def _exchange(module: nn.Module, functions: dict[Any, Any]) -> None:
    """Replaces the attributes that hold one of `functions`, as in `self.pool = global_add_pool`."""
    state = vars(module)
    state.update({n: new for old, new in functions.items() for n in state if state[n] is old})


def is_layer(module: nn.Module) -> bool:
    return isinstance(module, pyg.MessagePassing) and not isinstance(module, Conv)


def obstacle(layer: Any) -> str | None:
    """Why PyG's own code runs for a layer, if it does."""
    cls = type_before_parametrizations(layer)
    if step := own_step(_ORIGINALS.get(cls, cls)):
        return f"it has its own {step}"
    return watcher(_view(layer))


def _view(layer: Any) -> Any:
    """`layer` as it is once accelerated, while it stays as it is."""
    view = object.__new__(type(layer))
    view.__dict__.update(vars(layer))
    _convert(view)
    return view


def storing(layer: Any) -> str | None:
    """Why a layer with no `obstacle` stores its messages, as far as is known before it runs."""
    if layer in STORED:
        return STORED[layer]
    view, vetting = _view(layer), Vetting()
    found = (vetting.method(view, name) for name in message_methods(view))
    return next((f"its message {one}" for one in found if one), None)


def _convert(module: nn.Module) -> None:
    _become(module, accelerated_class(type_before_parametrizations(module)))
    if is_layer(module):
        forget_pygs_steps(module)


def convert(model: nn.Module) -> None:
    """Changes the classes of layers, of the linear maps in them, and of what pools or embeds."""
    inside = {part for one in model.modules() if is_layer(one) for part in one.modules()}
    for module in model.modules():
        cls = type_before_parametrizations(module)
        if cls in _LINEAR:
            wanted = module in inside
        else:
            wanted = is_layer(module) or not may_look_up(cls) or holds_only_embeddings(module)
        if wanted:
            _convert(module)
        _exchange(module, POOLS)


def restore(model: nn.Module) -> None:
    for module in model.modules():
        cls = type_before_parametrizations(module)
        _become(module, _ORIGINALS.get(cls, cls))
        _exchange(module, {new: old for old, new in POOLS.items()})
        if is_layer(module):
            recall_pygs_steps(module)
