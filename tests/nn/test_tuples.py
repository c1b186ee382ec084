"""The layers' shortcuts equal their formulas."""

import pytest
import torch
from torch.testing import assert_close

import gnnops
from gnnops import tuple_aggregate
from tests.models.suite import labelled_graphs


@pytest.fixture(params=[2, 3])
def space(request):
    return gnnops.TupleSpace(
        gnnops.data.load(labelled_graphs([4, 1, 5])).whole.graph, request.param
    )


def test_several_scopes(space):
    scopes, x = ["local", "nonlocal"], torch.randn(space.num_tuples, 5).double()
    layer = gnnops.nn.TupleConv(space.k, 5, scopes).double()
    sums = [tuple_aggregate(x, space, scope).flatten(1) for scope in scopes]
    assert_close(layer(x, space), layer.mlp(torch.cat([x, *sums], 1)))


def test_messages_with_counts(space):
    x, counts = (
        torch.randn(space.num_tuples, 5).double(),
        torch.randint(1, 9, (space.num_tuples, space.k)),
    )
    layer = gnnops.nn.CountingTupleConv(space.k, 5).double()
    sums = [
        tuple_aggregate((x + counts[:, j, None].double().log() * weight).relu(), space)[:, j]
        for j, weight in enumerate(layer.from_counts)
    ]
    assert_close(layer(x, space, counts), layer.mlp(torch.cat([x, *sums], 1)))
