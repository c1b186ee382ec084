"""Derivatives beyond the shared promises: raw ops, traced transforms, and missing private names."""

import subprocess
import sys

import pytest
import torch
from torch import func
from torch.testing import assert_close

import gnnops
from tests import transforms

EDGES = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
ADJACENCY = torch.tensor([[0.0, 1, 0], [1, 0, 1], [0, 1, 0]])
PATH = gnnops.Graph(EDGES, 3)


def raw_sum(x, relu=False):
    return torch.ops.gnnops.aggregate(x, None, None, None, *PATH.plan, 0, False, relu)[0]


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("transform", transforms.TRANSFORMS, ids=lambda one: one.__name__)
def test_raw_op(transform, relu):
    x = (torch.tensor([1.0, -2.0, 4.0]),)
    expected = transform(lambda x: ADJACENCY @ (x.relu() if relu else x), x)
    assert_close(transform(lambda x: raw_sum(x, relu), x), expected)


def test_raw_backward_op_refuses_derivatives():
    def backward(grad):
        optional, options = [None] * 5, (0, False, False, False, False)
        return torch.ops.gnnops.aggregate_backward(grad, *optional, *PATH.plan, *options)[0].sum()

    for transform in (func.jacfwd, func.grad):
        with pytest.raises(RuntimeError, match=r"gnnops\.aggregate_backward.* no derivative"):
            transform(backward)(torch.ones(3))


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_traced_transforms(reduce):
    def f(x):
        return gnnops.aggregate(x.square(), PATH, reduce)

    def tangent_and_gradient(x):
        return func.jvp(f, (x,), (x,))[1], func.grad(lambda x: f(x).sum())(x)

    x = torch.tensor([1.0, 2.0, 4.0])
    expected = tangent_and_gradient(x)
    assert_close(expected[0], 2 * f(x))
    assert_close(func.linearize(f, x)[1](x), expected[0])
    for backend in ("eager", "aot_eager"):
        torch.compiler.reset()
        assert_close(torch.compile(tangent_and_gradient, backend=backend)(x), expected)


def test_vmap_over_graphs():
    indices, x = torch.randint(5, (4, 2, 9)), torch.randn(4, 5, 3)
    weight = torch.randn(3, 3)

    def loss(weight, x, index):
        return gnnops.aggregate(x @ weight, index, "max").square().sum()

    found = func.vmap(func.grad(loss), (None, 0, 0))(weight, x, indices)
    for i in range(4):
        leaf = weight.clone().requires_grad_()
        assert_close(found[i], torch.autograd.grad(loss(leaf, x[i], indices[i]), leaf)[0])


def test_a_trace_reads_the_new_graph():
    traced = torch.jit.trace(gnnops.aggregate, (torch.ones(3), EDGES), check_trace=False)
    assert traced(torch.tensor([1.0, 2, 4]), torch.tensor([[0, 2], [1, 1]])).tolist() == [0, 5, 0]


WITHOUT_PRIVATE_NAMES = """
import pytest, torch, torch._functorch.utils, torch.utils._pytree as pytree
hidden = [(torch._C, "_AutoDispatchBelowAutograd"), (torch._C, "_are_functorch_transforms_active"),
          (torch._functorch.utils, "enable_single_level_autograd_function"),
          (pytree, "_register_namedtuple"), (pytree, "register_pytree_node")]
with pytest.MonkeyPatch.context() as patch:  # PyTorch itself needs them afterwards
    for module, name in hidden:
        patch.delattr(module, name)
    import gnnops
graph = gnnops.Graph(torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]), 3).to("cpu")
x = torch.ones(3, requires_grad=True)
gnnops.aggregate(x, graph).sum().backward()
assert x.grad.tolist() == [1, 2, 1]
f = lambda x: gnnops.aggregate(x, graph)
assert torch.func.jvp(f, (x.detach(),), (x.detach(),))[1].tolist() == [1, 2, 1]
with pytest.raises(RuntimeError, match="gnnops"):
    torch.func.jacrev(f)(x.detach())
"""


def test_without_private_names():
    subprocess.run([sys.executable, "-c", WITHOUT_PRIVATE_NAMES], check=True)
