"""Defines the `torch.ops.gnnops` ops. `_derivatives.py` adds gradients to this."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.compiler import is_compiling

from gnnops._backends import no_kernel
from gnnops._compat import below_autograd, direct_kernel, may_have_tangents, needs_dispatcher
from gnnops._schema import Arguments, Schema, arguments

LIBRARY = torch.library.Library("gnnops", "DEF")

Fake = Callable[[Arguments], Any]


def define(schema: str, fake: Callable[..., Any]) -> Callable[..., Any]:
    """Defines a simple op that has no derivative. It and `fake` take the arguments in order."""
    op, kernel = _without_derivatives(Schema(schema), fake)

    def call(*flat: Any) -> Any:
        return op(*flat) if is_compiling() or needs_dispatcher() else kernel(flat)

    return call


def define_named(text: str, fake: Fake) -> Callable[..., Any]:
    """Defines an op that has no derivative. It takes its arguments as keywords, and those that are
    not given from the `Arguments` of another call, if that comes first."""
    schema = Schema(text)
    op, kernel = _without_derivatives(schema, by_name(schema, fake))

    def call(other: Arguments | None = None, /, **named: Any) -> Any:
        if other is not None:
            named = other.__dict__ | named
        flat = schema.flatten(named)
        if named.get("fused") or not (is_compiling() or needs_dispatcher()):
            return kernel(flat)
        return op(*flat)

    return call


def _without_derivatives(schema: Schema, fake: Callable[..., Any]) -> tuple[Any, Any]:
    op = register(schema, fake)

    def refuse_derivatives(keys: Any, *flat: Any) -> Any:
        if torch.is_grad_enabled() or needs_dispatcher():  # not so in a compiled backward pass
            require_constant(op, flat)
        return below_autograd(op, keys, flat)

    LIBRARY.impl(op, refuse_derivatives, "Autograd", with_keyset=True)
    return op, direct_kernel(op)


def by_name(schema: Schema, fake: Fake) -> Callable[..., Any]:
    return lambda *flat: fake(arguments(schema.name_all(flat)))


def register(schema: Schema, fake: Callable[..., Any], channels: Collection[str] = ()) -> Any:
    """The raw op, with all but its derivatives. The kernel libraries supply its kernels by name.

    `channels` names the tensors that may have any trailing axes, which the op treats alike.
    """
    name = LIBRARY.define(schema.flat, tags=(torch.Tag.pt2_compliant_tag,))
    op = getattr(torch.ops.gnnops, name).default

    def refuse(*flat: Any) -> NoReturn:
        tensors = list(_tensors(flat))
        if any(tensor.layout != torch.strided for tensor in tensors):
            raise ValueError(f"gnnops.{name} takes dense tensors; call to_dense() first")
        devices = [tensor.device for tensor in tensors]
        raise no_kernel(name, max(devices, key=lambda device: device.type != "cpu"))

    LIBRARY.impl(name, refuse, "CompositeExplicitAutograd")
    torch.library.register_fake(op, fake, lib=LIBRARY)
    foldable = [argument in channels for argument in schema.flat_names]
    torch.library.register_vmap(op, partial(_batched, op, foldable), lib=LIBRARY)
    return op


def _tensors(values: Sequence[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list):
            yield from _tensors(value)


def split_dual(tensor: Tensor) -> tuple[Tensor, Tensor | None]:
    """A tensor's value and its tangent. Compiled code enters level 0 without telling Python."""
    if tensor.is_floating_point() and may_have_tangents():
        return unpack_dual(tensor, level=0)
    return tensor, None


def require_constant(op: Any, values: Sequence[Any]) -> None:
    """Refuses to drop a derivative in silence."""
    for tensor in _tensors(values):
        if (tensor.requires_grad and torch.is_grad_enabled()) or split_dual(tensor)[1] is not None:
            raise RuntimeError(f"{op} has no derivative for one of these inputs; detach it")


def _batched(op: Any, foldable: list[bool], info: Any, axes: Any, *flat: Any) -> tuple[Any, Any]:
    """The rule for vmap: one call with the batch as more channels, or else a call for each item."""
    given = list(zip(flat, axes, foldable, strict=True))
    if all(folds or axis is None for _, axis, folds in given):

        def folded(value: Tensor, axis: int | None) -> Tensor:
            if axis is None:
                return value[..., None].expand(*value.shape, info.batch_size)
            return value.movedim(axis, -1)

        found = op(*(folded(v, a) if folds and v is not None else v for v, a, folds in given))
        if isinstance(found, Tensor):
            return found, found.dim() - 1
        # A result with one axis has no channels, so the batch does not change it.
        return found, tuple(out.dim() - 1 if out.dim() > 1 else None for out in found)

    def item(value: Any, axis: Any, i: int) -> Any:
        if isinstance(axis, list):
            return [item(*pair, i) for pair in zip(value, axis, strict=True)]
        return value if axis is None else value.select(axis, i)

    if info.batch_size == 0:
        raise ValueError(f"{op} cannot be mapped over an empty batch")
    each = [op(*(item(v, axis, i) for v, axis, _ in given)) for i in range(info.batch_size)]
    if isinstance(each[0], Tensor):
        return torch.stack(each), 0
    return type(each[0])(map(torch.stack, zip(*each, strict=True))), 0


TRITON_KERNELS: dict[str, Callable[..., Any]] = {}


def use_triton(name: str, module: str) -> None:
    """Makes the function `name` of `module` an op's CUDA kernel. Triton loads at the first call."""

    def kernel(first: Tensor, *args: Any) -> Any:
        with torch.cuda.device(first.device.index if first.is_cuda else -1):
            return getattr(import_module(module), name)(first, *args)

    TRITON_KERNELS[name] = kernel
    LIBRARY.impl(name, kernel, "CUDA")
