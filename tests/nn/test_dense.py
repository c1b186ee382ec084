import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import gnnops


def test_batch_norm_equals_pytorch_with_the_biased_variance(device):
    ours, theirs = gnnops.nn.BatchNorm(5, relu=True).to(device), nn.BatchNorm1d(5).to(device)
    for training in (True, True, False):
        x = torch.randn(20, 5, device=device) * 3 + 1
        assert_close(ours.train(training)(x), theirs.train(training)(x).relu())
        theirs.running_var -= training * 0.1 * (x.var(0) - x.var(0, correction=0))
        assert_close(ours.state_dict(), theirs.state_dict())


def test_batch_norm_trains_on_one_row():
    norm, x = gnnops.nn.BatchNorm(3), torch.ones(1, 3, requires_grad=True)
    (norm(x).sum() + norm(torch.randn(4, 3)).sum()).backward()
    assert_close(x.grad, torch.ones(1, 3))


def test_encoder_is_a_linear_map_of_one_hot_columns():
    encoder = gnnops.nn.Encoder(2, [3, 4], 8)
    attr, label = torch.randn(3, 2), torch.tensor([[0, 3], [2, 1], [3, -1]])
    dense = torch.cat([attr, F.one_hot(label[:, 0])[:, :3], F.one_hot(label[:, 1] % 5)[:, :4]], 1)
    expected = dense @ encoder.weight + encoder.bias
    assert_close(encoder(attr, label, 3), expected)
    assert_close(encoder(dense, None, 3), expected)
    with pytest.raises(ValueError, match="made for 2 continuous features and 2 label columns"):
        encoder(attr, None, 3)
