"""A GPU takes one launch for a small input, and several for a large one."""

import pytest
import torch
import torch.nn.functional as F

import gnnops
from gnnops.ops.dense import Norm, dense
from tests.promises import assert_agree, assert_same_bits, with_gradients

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize(
    ("op", "shape"),
    [(gnnops.aggregate, [129]), (lambda x, graph: gnnops.dot_attention(x, x, x, graph), [7, 17])],
    ids=["aggregate", "attention"],
)
def test_a_hub_has_the_same_bits_in_a_small_plan_and_in_a_large_one(op, shape, device):
    """The rows are so wide that a block holds few, and 9,000 edges make a plan large."""
    hubs = torch.stack([torch.randint(3, (1500,)), torch.randint(2, (1500,))])
    others = torch.stack([torch.full((7500,), 3), torch.full((7500,), 3)])
    x = torch.randn(4, *shape, device=device)
    small, large = (
        op(x, gnnops.Graph(edges.to(device), 4)) for edges in (hubs, torch.cat([hubs, others], 1))
    )
    assert_same_bits(large[:3], small[:3])
    assert_agree([large[3]], [x[3] * (7500 if op is gnnops.aggregate else 1)], torch.float32)


@pytest.mark.parametrize("rows", [8192, 8193])
def test_normalisation_on_both_sides_of_the_limit(rows, device):
    inputs = {"x": torch.randn(rows, 4), "weight": torch.randn(4), "bias": torch.randn(4)}
    found = with_gradients(
        lambda x, weight, bias: dense(x, norm=Norm(weight, bias)),
        {name: value.to(device, torch.float64) for name, value in inputs.items()},
    )
    expected = with_gradients(
        lambda x, weight, bias: F.batch_norm(x, None, None, weight, bias, training=True),
        {name: value.double() for name, value in inputs.items()},
    )
    assert_agree(found, expected, torch.float64)
