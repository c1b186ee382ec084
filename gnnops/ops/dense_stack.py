"""Many dense blocks in one call, for training on small batches in eager mode on the CPU.

It is a short cut through the kernels of `dense`, whose ops serve every other case.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from gnnops._compat import direct_apply, is_transformed, needs_dispatcher, new_function
from gnnops._derivatives import through_dispatcher
from gnnops._library import define_named
from gnnops._schema import Arguments, arguments
from gnnops.ops import dense as block
from gnnops.ops.dense import NeighbourSums, Norm, dense, edge_arguments
from gnnops.plans.graph import Graph

_LARGEST = 1 << 19  # elements of x; beyond this, calls cost little, and backward should free memory


def suits_stack(x: Tensor) -> bool:
    return (
        not (is_compiling() or needs_dispatcher() or torch.is_autocast_enabled("cpu"))
        and block.TILED
        and x.is_cpu
        and x.dtype == torch.float32
        and x.size(0) > 1
        and x.numel() <= _LARGEST
    )


def dense_stack(
    x: Tensor,
    parameters: list[Tensor],
    running: list[Tensor],
    eps: float,
    momentum: float,
    graph: Graph | None = None,
    owns: Sequence[Tensor] = (),
) -> Tensor:
    """Blocks of a linear map, batch normalisation in training mode and ReLU, one after another.

    Args:
        parameters: for each block, its weight, and the weight and bias of its normalisation.
        running: for each block, its running mean and variance, and its count of batches.
        graph, owns: divides the blocks into GIN layers, each with one of `owns` as its constant ε.
    """
    named = {"x": x, "parameters": parameters, "owns": owns, "eps": eps, "graph": graph}
    named |= edge_arguments(None if graph is None else graph.plan)
    out, kept = _stack(**named, running=running, momentum=momentum)
    if torch.is_grad_enabled():
        _attach([named, out, kept], x, *parameters)
    return out


def _forward(ctx: Any, call: list[Any], *inputs: Tensor) -> Tensor:
    named, out, kept = call
    ctx.named = named | {"x": None, "parameters": None}
    ctx.save_for_backward(kept, *inputs)
    return out


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    kept, *inputs = ctx.saved_tensors
    a, again = arguments(ctx.named), torch.is_grad_enabled()
    if not (again or is_transformed(grad)):
        return None, *_backward(a, grad=grad, kept=kept, x=inputs[0], parameters=inputs[1:])
    with torch.enable_grad(), torch.autocast("cpu", enabled=False), through_dispatcher():
        views = [tensor.view_as(tensor) for tensor in inputs]
        wanted = [view for view in views if view.requires_grad]
        grads = iter(torch.autograd.grad(_by_blocks(a, *views), wanted, grad, create_graph=again))
    return None, *(next(grads) if view.requires_grad else None for view in views)


def _by_blocks(a: Arguments, x: Tensor, *parameters: Tensor) -> Tensor:
    blocks = list(zip(parameters[::3], parameters[1::3], parameters[2::3], strict=True))
    depth = len(blocks) // max(len(a.owns), 1)
    for i, (weight, gain, shift) in enumerate(blocks):
        sums = NeighbourSums(a.graph, a.owns[i // depth]) if a.owns and i % depth == 0 else None
        x = dense(x, weight, None, Norm(gain, shift, a.eps, relu=True), through=sums)
    return x


def _untraceable(_: Arguments) -> None:
    raise RuntimeError("gnnops.dense_stack is for eager mode; gnnops.dense can be traced")


_PARAMETERS = (
    "Tensor x, Tensor[] parameters, Tensor[] owns, Tensor? in_offsets, Tensor? in_sources, "
    "Tensor? out_offsets, Tensor? out_targets, float eps"
)

_stack = define_named(
    f"dense_stack({_PARAMETERS}, Tensor(a!)[] running, float momentum) -> (Tensor, Tensor)",
    _untraceable,
)
_backward = define_named(
    f"dense_stack_backward(Tensor grad, Tensor kept, {_PARAMETERS}) -> Tensor[]", _untraceable
)
_attach = direct_apply(new_function("DenseStack", _forward, _gradients))
