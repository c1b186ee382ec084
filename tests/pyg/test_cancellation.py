"""Messages whose terms cancel, and messages that keep what they compute."""

import copy

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import MessagePassing

import gnnops


class Difference(MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j):
        return x_j - x_i


class Opposite(Difference):
    def message(self, x_i, x_j):
        return x_j + (-x_i)


class OnChild(Difference):
    def __init__(self):
        super().__init__()
        self.child = torch.nn.Identity()

    def message(self, x_j):
        self.child.last = x_j
        return x_j


class InList(Difference):
    def __init__(self):
        super().__init__()
        self.log = [0]

    def message(self, x_j):
        self.log.append(x_j)
        return x_j


@pytest.mark.parametrize("kind", [Difference, Opposite])
@pytest.mark.parametrize(
    ("dtype", "value"), [(torch.float16, 300), (torch.bfloat16, 3), (torch.float32, 10000.1)]
)
def test_equal_nodes_differ_by_nothing(kind, dtype, value):
    index = torch.stack([torch.arange(1, 302), torch.zeros(301, dtype=torch.long)])
    gnnops.accelerate(layer := kind())
    assert not layer(torch.full((302, 8), value, dtype=dtype), index).any()


@pytest.mark.parametrize(
    ("kind", "kept"), [(OnChild, lambda one: one.child.last), (InList, lambda one: one.log[-1])]
)
def test_what_a_message_keeps_is_a_tensor(kind, kept):
    theirs, x, index = kind(), torch.randn(4, 8), torch.tensor([[0, 1, 2], [1, 2, 2]])
    gnnops.accelerate(ours := copy.deepcopy(theirs))
    assert_close(ours(x, index), theirs(x, index))
    assert type(kept(ours)) is torch.Tensor and kept(ours).equal(kept(theirs))
