"""Forward mode and PyTorch's function transforms, each as `transform(f, inputs)`.

`f` maps the tensors `inputs` to one vector. Batches scale the inputs by powers of two, which keeps
them exact. Whatever a transform gives must be the same for an op and for its reference.
"""

from functools import partial

import torch
from torch import func
from torch.autograd import forward_ad
from torch.utils._pytree import tree_map


def pattern(like, shift=0):
    steps = torch.arange(like.numel(), device=like.device) + shift
    return ((steps * 5 % 7 - 2.5) / 4).view(like.shape).to(like.dtype)


def tangents(inputs):
    return tuple(pattern(tensor, i) for i, tensor in enumerate(inputs))


def loss_of(f):
    def loss(*inputs):
        out = f(*inputs)
        return (out.square() * pattern(out)).sum()

    return loss


def gradient_of(f, inputs):
    return func.grad(loss_of(f), tuple(range(len(inputs))))


def leaves(inputs):
    return [tensor.clone().requires_grad_() for tensor in inputs]


def along_two_lines(f, inputs):
    """The loss as a function of two numbers, whose Hessian is small, and where to take it."""

    def loss(steps):
        moved = (x + steps[0] * pattern(x) + steps[1] * pattern(x, 3) for x in inputs)
        return loss_of(f)(*moved)

    return loss, inputs[0].new_zeros(2)


def jvp(f, inputs):
    return func.jvp(f, inputs, tangents(inputs))


def dual_tensors(f, inputs):
    with forward_ad.dual_level():
        duals = map(forward_ad.make_dual, inputs, tangents(inputs))
        return tuple(forward_ad.unpack_dual(f(*duals)))


def dual_upstream_gradient(f, inputs):
    inputs = leaves(inputs)
    out = f(*inputs)
    with forward_ad.dual_level():
        grads = torch.autograd.grad(
            out, inputs, forward_ad.make_dual(pattern(out), pattern(out, 1))
        )
        return [forward_ad.unpack_dual(grad).tangent for grad in grads]


def grad_inside_autograd(f, inputs):
    inputs = leaves(inputs)
    grads = gradient_of(f, inputs)(*inputs)
    return grads, torch.autograd.grad(sum(grad.square().sum() for grad in grads), inputs)


def vjp_inside_autograd(f, inputs):
    inputs = leaves(inputs)
    out, pull = func.vjp(f, *inputs)
    return torch.autograd.grad(sum(grad.square().sum() for grad in pull(out)), inputs)


def hessians(f, inputs):
    loss, origin = along_two_lines(f, inputs)
    pairs = [(a, b) for a in (func.jacfwd, func.jacrev) for b in (func.jacfwd, func.jacrev)]
    return [outer(inner(loss))(origin) for outer, inner in pairs]


def looped(f, axis=0):
    """What vmap means."""

    def mapped(*batches):
        items = zip(*(batch.unbind(axis) for batch in batches), strict=True)
        return tree_map(lambda *parts: torch.stack(parts), *(f(*item) for item in items))

    return mapped


def vmap(f, inputs, over=func.vmap):
    """Over every input, and over the first alone."""
    batches = [torch.stack([tensor, -2 * tensor], 1) for tensor in inputs]
    return over(f, 1)(*batches), over(lambda x: f(x, *inputs[1:]), 1)(batches[0])


def per_sample_gradients(f, inputs, over=func.vmap):
    first, *others = inputs
    each = over(lambda x: gradient_of(f, inputs)(x, *others))
    return each(torch.stack([first, -2 * first]))


def batched_upstream_gradients(f, inputs):
    inputs = leaves(inputs)
    out = f(*inputs)
    batch = torch.stack([pattern(out), pattern(out, 1)])
    mapped = func.vmap(lambda one: torch.autograd.grad(out, inputs, one, retain_graph=True))(batch)
    return mapped, torch.autograd.grad(out, inputs, batch, is_grads_batched=True)


def batched_second_derivatives(f, inputs):
    inputs = leaves(inputs)
    out = f(*inputs)
    batch = torch.stack([out, pattern(out)])
    grads = torch.autograd.grad(out, inputs, batch, create_graph=True, is_grads_batched=True)
    return torch.autograd.grad(sum(grad.square().sum() for grad in grads), inputs)


def functionalize(f, inputs):
    return func.functionalize(f)(*inputs)


# The same without the transform, for references that read their inputs' values.
PLAIN = {
    vmap: partial(vmap, over=looped),
    per_sample_gradients: partial(per_sample_gradients, over=looped),
    functionalize: lambda f, inputs: f(*inputs),
}
# These need no more of an op than its kernel and its gradient.
FIRST_ORDER_BACKWARD = [dual_upstream_gradient, vmap, batched_upstream_gradients, functionalize]
TRANSFORMS = [
    *FIRST_ORDER_BACKWARD,
    jvp,
    dual_tensors,
    grad_inside_autograd,
    vjp_inside_autograd,
    hessians,
    per_sample_gradients,
    batched_second_derivatives,
]
