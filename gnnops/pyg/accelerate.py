"""Moves a PyG model onto the fused kernels, and back."""

import sys
from typing import Any, NamedTuple, TypeVar

from torch import nn
from torch.compiler import is_compiling

from gnnops._compat import remove_hooks
from gnnops._extras import require
from gnnops.pyg.edges import PASS

M = TypeVar("M", bound=nn.Module)


class Report(NamedTuple):
    """A model's message-passing layers, by their names in `named_modules()`."""

    changed: dict[str, str]  # the layer's class, and why it stores its messages if it does
    left: dict[str, str]  # the class, and why

    def __str__(self) -> str:
        total = len(self.changed) + len(self.left)
        lines = [f"gnnops accelerates {len(self.changed)} of {total} message-passing layers"]
        for verb, layers in zip(self._fields, self, strict=True):
            lines += [f"  {verb} {name or 'the model'}: {text}" for name, text in layers.items()]
        return "\n".join(lines)


def _accelerated(model: nn.Module) -> Any:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    return require("gnnops.pyg.accelerated", "pyg")  # late, as it imports PyG


def acceleration_report(model: nn.Module) -> Report:
    """What `accelerate` changes in `model`, or has changed, and what it leaves.

    After a call of the model, it also names each layer whose messages no kernel could fuse.
    """
    accelerated, report = _accelerated(model), Report({}, {})
    for name, module in model.named_modules():
        if accelerated.is_layer(module):
            kind = type(module).__name__
            if reason := accelerated.obstacle(module):
                report.left[name] = f"{kind}, as {reason}"
            elif reason := accelerated.storing(module):
                report.changed[name] = f"{kind}, which stores its messages, as {reason}"
            else:
                report.changed[name] = kind
    return report


def accelerate(model: M, *, verbose: bool = True) -> M:
    """Runs the message passing and pooling of `model` on gnnops's kernels, and returns `model`.

    Parameters, checkpoint keys and optimisers stay as they are. A call of the model plans each
    `edge_index` once, for all its layers, and keeps nothing afterwards. With `verbose`, the
    `acceleration_report` goes to standard error.
    """
    accelerated = _accelerated(model)
    accelerated.convert(model)
    for module in model.modules():
        remove_hooks(module, _open_pass, _close_pass)
    if not accelerated.is_layer(model) and any(map(accelerated.is_layer, model.modules())):
        model.register_forward_pre_hook(_open_pass)
        model.register_forward_hook(_close_pass, always_call=True)
    if verbose:
        print(acceleration_report(model), file=sys.stderr)
    return model


def decelerate(model: M) -> M:
    """Undoes `accelerate`, and returns `model`, which then holds nothing of gnnops."""
    _accelerated(model).restore(model)
    for module in model.modules():
        remove_hooks(module, _open_pass, _close_pass)
    return model


def _open_pass(*_: Any) -> None:
    if not is_compiling():
        PASS.set({})


def _close_pass(*_: Any) -> None:
    if not is_compiling():
        PASS.set(None)
