"""Every use of a private name of PyTorch or PyG.

A new version may drop any of them, so each has a public route that is taken when it is missing.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import reduce
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from gnnops._backends import raise_reason
from gnnops._threads import SMALL, one_thread


def private(module: str, name: str) -> Any:
    """The attribute of `module` with this dotted name, or None if this version lacks it."""
    with suppress(ImportError, AttributeError):
        return reduce(getattr, name.split("."), import_module(module))
    return None


# Calling ops. Without these names every call goes through the dispatcher's Python kernels, which
# is slower, and torch.func.grad is refused.

_skip_autograd = private("torch._C", "_AutoDispatchBelowAutograd")
_transforms_active = private("torch._C", "_are_functorch_transforms_active")
_tracing = private("torch._C", "_is_tracing")
_old_batched = private("torch._C", "_functorch.is_legacy_batchedtensor")
_single_level = private("torch._functorch.utils", "enable_single_level_autograd_function")
may_have_tangents = private("torch._C", "_is_fwd_grad_enabled") or (lambda: True)
_forward_ad: Any = torch.autograd.forward_ad
_SHORTCUTS = hasattr(_forward_ad, "_current_level") and all(
    (_skip_autograd, _transforms_active, _tracing, _old_batched, _single_level)
)


def needs_dispatcher() -> bool:
    """Whether a transform, forward mode or a tracer may have to see the next op call."""
    return not _SHORTCUTS or _transforms_active() or _forward_ad._current_level >= 0 or _tracing()


def under_transform() -> bool:
    """Whether this is known to run inside a function of torch.func."""
    return _transforms_active is not None and _transforms_active()


def is_transformed(grad: Tensor) -> bool:
    """Whether an upstream gradient may be a batch of them, or carry a tangent."""
    return _SHORTCUTS and (
        _transforms_active() or _forward_ad._current_level >= 0 or _old_batched(grad)
    )


def direct_kernel(op: Any) -> Callable[[Sequence[Any]], Any]:
    """Calls `op` with no regard to derivatives. Only for when `needs_dispatcher()` is false, or in
    an ordinary backward pass."""
    if not _SHORTCUTS:
        return lambda arguments: op(*arguments)
    kernel = getattr(op, "_op", op)

    def call(arguments: Sequence[Any]) -> Any:
        guard = _skip_autograd()  # it holds from its making, and `with` would cost as much again
        try:
            return kernel(*arguments)
        except RuntimeError as error:
            raise_reason(error)
        finally:
            del guard

    return call


def below_autograd(op: Any, keys: Any, arguments: Sequence[Any]) -> Any:
    """Hands a call from the Autograd kernel of `op` on to the dispatch keys below."""
    try:
        with (_skip_autograd or torch.no_grad)():
            return op.redispatch(keys.remove(torch.DispatchKey.AutogradFunctionality), *arguments)
    except RuntimeError as error:
        raise_reason(error)


def new_function(name: str, forward: Callable[..., Any], backward: Callable[..., Any]) -> Any:
    """A `torch.autograd.Function` whose node goes straight to `backward`."""
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function = type(name, (torch.autograd.Function,), methods)
    if (node := getattr(function, "_backward_cls", None)) is not None:
        node.apply = lambda ctx, *grads: backward(ctx, *grads)
    return function


def direct_apply(function: Any) -> Callable[..., Any]:
    """`function.apply` without its Python layers. Only for when `needs_dispatcher()` is false."""
    return super(torch.autograd.Function, function).apply


def apply_in_kernel(function: Any, *arguments: Any) -> Any:
    """`function.apply` in an Autograd kernel, which torch.func calls once for each transform."""
    if _single_level is not None:
        with _single_level():
            return direct_apply(function)(*arguments)
    try:
        return function.apply(*arguments)
    except RuntimeError as error:
        message = f"gnnops has no torch.func gradients under torch {torch.__version__}"
        raise RuntimeError(message) from error


# Training.

_adam_kernels = private("torch", "_fused_adam_"), private("torch", "_fused_adamw_")


def adam_step(
    rows: Sequence[Sequence[Tensor]],
    step: Tensor,
    lr: float,
    weight_decay: float,
    decoupled: bool,
    beta2: float,
) -> None:
    """Step number `step` of Adam or AdamW, on the parameters, gradients and both moments."""
    options: dict[str, Any] = {"lr": lr, "beta1": 0.9, "beta2": beta2, "eps": 1e-8}
    options |= {"weight_decay": weight_decay, "amsgrad": False, "maximize": False}
    if (kernel := _adam_kernels[decoupled]) is not None:
        with one_thread() if max(map(Tensor.numel, rows[0])) <= SMALL else nullcontext():
            kernel(*rows, [], [step] * len(rows[0]), **options)
    else:  # this one counts the step itself
        adam, before = import_module("torch.optim.adam").adam, [step - 1 for _ in rows[0]]
        adam(*map(list, rows), [], before, decoupled_weight_decay=decoupled, **options)


def distinct_sizes() -> Any:
    """A context in which the compiler does not take sizes for one because they are equal once."""
    module = "torch.fx.experimental._config"
    known = private(module, "use_duck_shape") is not None
    return private(module, "patch")(use_duck_shape=False) if known else nullcontext()


# Containers as inputs of exported programs. Without these names, torch.export refuses a plan.

_register_node = private("torch.utils._pytree", "register_pytree_node")
_register_named_tuple = private("torch.utils._pytree", "_register_namedtuple")
_AttributeKey = private("torch.utils._pytree", "GetAttrKey")


def export_named_tuple(cls: type, name: str) -> None:
    """Lets torch.export save a program that takes this named tuple."""
    if _register_named_tuple is not None:
        _register_named_tuple(cls, serialized_type_name=name)


def export_class(
    cls: type,
    name: str,
    split: Callable[[Any], tuple[dict[str, Any], Any]],
    join: Callable[[Any, Any], Any],
) -> None:
    """Lets torch.export take instances apart. `split` gives the attributes that hold tensors, and
    a context. `join` takes the values of those attributes and the context."""
    if _register_node is None or _AttributeKey is None:
        return

    def flatten(value: Any) -> tuple[list[Any], Any]:
        parts, context = split(value)
        return list(parts.values()), context

    def keyed(value: Any) -> tuple[list[tuple[Any, Any]], Any]:
        parts, context = split(value)
        return [(_AttributeKey(key), part) for key, part in parts.items()], context

    _register_node(cls, flatten, join, flatten_with_keys_fn=keyed, serialized_type_name=name)


# What users attach to modules. Without these names every module counts as hooked, so PyG's own
# code runs.

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_GLOBAL_HOOKS = [getattr(torch.nn.modules.module, f"_global{name}", True) for name in _HOOKS]
_STEPS = ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
MESSAGE_HOOKS = tuple(f"_{step}_forward_{when}hooks" for step in _STEPS for when in ("pre_", ""))
# The steps of PyG's propagate that a subclass could replace.
COLLECTING = ("_check_input", "_collect", "_index_select", "_lift", "_set_size")


def _has_any(module: torch.nn.Module, names: tuple[str, ...]) -> bool:
    for name in names:  # noqa: SIM110, as a generator takes twice as long in every call of a layer
        if getattr(module, name, True):
            return True
    return False


def is_hooked(module: torch.nn.Module) -> bool:
    """Whether a call of `module` may do anything but run the `forward` of its class."""
    return "forward" in module.__dict__ or _has_any(module, _HOOKS)


def has_global_hooks() -> bool:
    return any(_GLOBAL_HOOKS)


def has_message_hooks(layer: torch.nn.Module) -> bool:
    """Whether one of PyG's `register_*_hook` methods may have been used on `layer`."""
    return _has_any(layer, MESSAGE_HOOKS)


def submodules(module: torch.nn.Module) -> dict[str, Any]:
    """The children of `module` by name. Some may be None."""
    found = module.__dict__.get("_modules")
    return dict(module.named_children()) if found is None else found


def remove_hooks(module: torch.nn.Module, *functions: Callable[..., Any]) -> None:
    """Takes these forward hooks off `module`, for which a copy or a pickle has no handles."""
    for name in _HOOKS[:2]:
        hooks = getattr(module, name, {})
        for key in [key for key, hook in hooks.items() if hook in functions]:
            del hooks[key]
            getattr(module, "_forward_hooks_always_called", {}).pop(key, None)


# The edges and weights that one of PyG's layers keeps under `cached=True`.

_KEPT_EDGES = "_cached_edge_index"


def can_keep_edges(layer: torch.nn.Module) -> bool:
    return hasattr(layer, _KEPT_EDGES)


def kept_edges(layer: torch.nn.Module) -> Any:
    return getattr(layer, _KEPT_EDGES, None)


def keep_edges(layer: torch.nn.Module, edges: tuple[Tensor, Tensor]) -> None:
    setattr(layer, _KEPT_EDGES, edges)


def in_forward_mode() -> bool:
    """Whether forward-mode derivatives are known to be taken, by a dual level or `torch.func`."""
    return getattr(_forward_ad, "_current_level", -1) >= 0
