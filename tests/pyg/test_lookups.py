"""Sums of embeddings, and the layers of OGB's examples, which hold them."""

import pytest
import torch
from torch import nn

from benchmarks.pyg_catalogue import Largest
from benchmarks.pyg_models import OGB, BondGCN, BondGIN, Bonds
from tests.graphs import random_edges
from tests.pyg.helpers import Ops, accelerated, assert_as_pyg, randn

ROWS = 1100


class Atoms(nn.Module):
    def __init__(self, sizes=(119, 5, 12, 12, 2), **options):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(size, 4, **options) for size in sizes)

    def forward(self, x):
        return sum(table(x[:, i]) for i, table in enumerate(self.tables))


class Product(Atoms):
    def forward(self, x):
        return self.tables[0](x[:, 0]) * self.tables[1](x[:, 1])


def columns(module):
    return torch.stack([torch.randint(table.num_embeddings, (ROWS,)) for table in module.tables], 1)


def hooked():
    module = Atoms()
    module.tables[2].register_forward_hook(lambda _, args, out: out.tanh())
    return module


@pytest.mark.parametrize(
    ("make", "is_fused"),
    [
        (Atoms, True),
        (lambda: Bonds(4), True),
        (Product, False),
        (lambda: Atoms(padding_idx=0), False),
        (lambda: Atoms(scale_grad_by_freq=True), False),
        (hooked, False),
    ],
)
def test_only_plain_sums_are_fused(make, is_fused):
    module = make().double()
    index = columns(module)
    fast = assert_as_pyg(module, index)
    with Ops() as ops:
        fast(index)
    assert ("aten::embedding" not in ops.names) == is_fused


@pytest.mark.parametrize("value", [-1, 5])
def test_a_value_outside_its_table_is_refused(value):
    index = columns(Atoms())
    index[7, 1] = value
    with pytest.raises(IndexError):
        accelerated(Atoms())(index)


@pytest.mark.parametrize("layer", [BondGIN, BondGCN])
def test_ogbs_layers_store_only_their_edge_features(layer):
    model, edges = OGB(8, layer, 2).double(), random_edges(30, 30, ROWS).index
    given = randn(30, 8), edges, columns(model.convs[0].bonds)
    fast = assert_as_pyg(model, *given)
    encoded = randn(ROWS, 8)
    for conv in fast.convs:
        conv.bonds.forward = lambda _: encoded
    with Largest() as largest:
        fast(*given)
    assert largest.numel < encoded.numel()
