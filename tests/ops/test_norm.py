import pytest
import torch
from torch.testing import assert_close

from gnnops.ops.norm import batch_norm
from tests.promises import Case, Promises, values


class TestBatchNorm(Promises):
    variants = {"plain": {"relu": False}, "relu": {"relu": True}}
    traced = ["relu"]

    def case(self, size, width, relu):
        def reference(x, weight, bias):
            if not x.numel():
                return x + weight.sum() + bias.sum()
            # Not F.batch_norm, whose forward-mode derivative cannot be differentiated again.
            out = (x - x.mean(0)) / (x.var(0, correction=0) + 1e-5).sqrt() * weight + bias
            return out.relu() if relu else out

        rows = 3000 if size == "large" else 7 * size
        return Case(
            lambda _, **inputs: batch_norm(**inputs, relu=relu)[0],
            reference,
            (),
            {"x": values(rows, width), "weight": values(width), "bias": values(width)},
        )

    def misshapen(self, name, value):
        return [value[None]]

    def independent_axis(self, name, value):
        return -1


@pytest.mark.kernel
def test_statistics_survive_a_large_offset(device):
    x = torch.randn(5000, 3, device=device) + 1e4
    ones = torch.ones(3, device=device)
    _, mean, variance = batch_norm(x, ones, ones)
    assert_close(mean, x.double().mean(0).float())
    assert_close(variance, x.double().var(0, correction=0).float(), rtol=1e-3, atol=0)
