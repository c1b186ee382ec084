"""Lets PyG's own code run on one of our layers, and PyG's tools find it. It imports PyG."""

from functools import cache
from typing import Any, NoReturn

import torch
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.nn.resolver import aggregation_resolver

from gnnops.pyg.fusion.members import layer_members
from gnnops.pyg.watching import METHODS


class _Absent:
    def __get__(self, *_: Any) -> NoReturn:
        raise AttributeError


class Recognised(pyg.MessagePassing):  # type: ignore[misc]
    """A `MessagePassing` for `isinstance`, which takes PyG's hooks but has none of its steps."""

    __init__, __setstate__ = nn.Module.__init__, nn.Module.__setstate__


for _name in METHODS:  # so that a subclass can still give these names to its submodules
    setattr(Recognised, _name, _Absent())


def resolved(aggr: Any, options: dict[str, Any] | None) -> nn.Module:
    try:
        return aggregation_resolver(aggr, **(options or {}))
    except ValueError as error:
        raise ValueError(f"aggr={aggr!r} is no aggregation of gnnops or PyG: {error}") from None


@cache
def _template(name: str, aggr: str | tuple[str, ...]) -> Any:
    """A tiny layer of PyG's, whose private state our layer lacks."""
    names, cls = aggr if isinstance(aggr, str) else list(aggr), getattr(pyg, name)
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        if name == "PNAConv":
            layer = cls(1, 1, list(aggr), ["identity"], torch.ones(2))
        else:
            arguments = (nn.Identity(),) if name.startswith("GIN") else (1, 1)
            cls(*arguments)  # PyG decides from a class's first layer whether it has sparse products
            layer = cls(*arguments, aggr=names)
    layer.__class__ = type(name, (cls,), layer_members(cls))
    return layer


def _dressed(module: nn.Module, template: Any, **settings: Any) -> Any:
    """An object of the class of `template` that shares the state of `module`."""
    twin = object.__new__(type(template))
    state = {key: value for key, value in vars(template).items() if not hasattr(module, key)}
    state |= {key: getattr(module, key) for key in getattr(module, "parametrizations", ())}
    twin.__dict__.update(state | vars(module) | settings)
    return twin


@torch.compiler.disable  # type: ignore[untyped-decorator]
def twin(layer: Any, name: str) -> Any:
    """PyG's layer of this name, with the parameters, submodules, options and hooks of ours."""
    module = layer.aggr_module
    if name == "PNAConv":
        template = _template(name, ("sum",))
        if not isinstance(module, pyg.Aggregation):
            module = _dressed(module, template.aggr_module, aggr=resolved(module.aggr, None))
    elif module is None:
        template = _template(name, layer.aggr if isinstance(layer.aggr, str) else tuple(layer.aggr))
        module = template.aggr_module
    else:
        template = _template(name, "var")  # which, like a module, has no sparse product
    options = {key: getattr(layer, key) for key in ("aggr", "flow", "node_dim")}
    found = _dressed(layer, template, aggr_module=module, cached=False, **options)
    found.decomposed_layers, found.explain = layer.decomposed_layers, layer.explain
    return found
