"""Moves the layers of a PyG model onto the fused kernels."""

import sys
from typing import Any, NamedTuple, TypeVar

from torch import nn
from torch.compiler import is_compiling

from gnnops.pyg.layers.base import PLANS

M = TypeVar("M", bound=nn.Module)


class Report(NamedTuple):
    """A model's message-passing layers, by their names in `named_modules()`."""

    changed: dict[str, str]  # the layer's class
    left: dict[str, str]  # the class, and why

    def __str__(self) -> str:
        total = len(self.changed) + len(self.left)
        lines = [f"gnnops accelerates {len(self.changed)} of {total} message-passing layers"]
        for verb, layers in zip(self._fields, self, strict=True):
            lines += [f"  {verb} {name or 'the model'}: {text}" for name, text in layers.items()]
        return "\n".join(lines)


def acceleration_report(model: nn.Module) -> Report:
    """What `accelerate` changes in `model`, or has changed, and what it leaves."""
    from gnnops.pyg import accelerated  # late, as it imports PyG

    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    report = Report({}, {})
    for name, module in model.named_modules():
        if accelerated.is_layer(module):
            if reason := accelerated.obstacle(module):
                report.left[name] = f"{type(module).__name__}, as {reason}"
            else:
                report.changed[name] = type(module).__name__
    return report


def accelerate(model: M, *, verbose: bool = True) -> M:
    """Runs the supported PyG layers of `model` on gnnops's kernels, and returns the same model.

    Parameters, checkpoint keys and optimisers stay as they are. A call of the model plans each
    `edge_index` once, for all its layers, and keeps nothing afterwards. With `verbose`, the
    `acceleration_report` goes to standard error.
    """
    from gnnops.pyg import accelerated

    report = acceleration_report(model)
    for name in report.changed:
        accelerated.fuse(model.get_submodule(name))
    if report.changed.keys() - {""} and _open_pass not in model._forward_pre_hooks.values():
        model.register_forward_pre_hook(_open_pass)
        model.register_forward_hook(_close_pass, always_call=True)
    if verbose:
        print(report, file=sys.stderr)
    return model


def _open_pass(*_: Any) -> None:
    if not is_compiling():
        PLANS.set({})


def _close_pass(*_: Any) -> None:
    if not is_compiling():
        PLANS.set(None)
