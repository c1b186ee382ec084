import networkx as nx
import pytest
import torch
from torch.testing import assert_close

import gnnops
from gnnops.ops import group_conv as module
from tests.promises import Case, Promises, assert_matches_reference, values
from tests.templates import pinwheel, random_template


def conv_case(group, count, inputs, outputs, support=None):
    rows = group.permutations.tolist()
    inverses = [torch.tensor(rows[v]).argsort().tolist() for v in support or range(len(rows))]
    number = {tuple(row): i for i, row in enumerate(rows)}
    index = torch.tensor([[number[tuple(u[i] for i in v)] for v in inverses] for u in rows])
    return Case(
        lambda group, x, weight: gnnops.group_conv(x, weight, group, support),
        lambda x, weight: x[:, index].flatten(2) @ weight.flatten(0, 1),
        group,
        {"x": values(count, len(rows), inputs), "weight": values(len(inverses), inputs, outputs)},
    )


@pytest.fixture
def decoupled(monkeypatch):
    """Takes the block-diagonal form for full supports, at widths too small to earn it."""
    monkeypatch.setattr(module, "_decoupling_pays", lambda group, taps, *_: taps == group.order)


@pytest.mark.triton
@pytest.mark.usefixtures("decoupled")
class TestGroupConv(Promises):
    variants = {"full": {}, "small": {"support": [0, 3, 1]}}

    def case(self, size, width, **variant):
        count = 700 if size == "large" else 5 * size
        return conv_case(gnnops.AutomorphismGroup("cycle3"), count, width, width + 2, **variant)

    def misshapen(self, name, value):
        return [value[:, 1:], value[0]] if name == "x" else [value[1:], value[:, 1:]]

    def independent_axis(self, name, value):
        return 0 if name == "x" else None

    def compare_non_finite(self, found, expected):
        assert torch.equal(found[0].isfinite().cpu(), expected[0].isfinite())


@pytest.mark.usefixtures("decoupled")
@pytest.mark.parametrize(
    "template",
    [
        *(random_template(seed, 5) for seed in range(12)),
        "cycle7",
        "clique4",
        pinwheel(3),
        pinwheel(4),
    ],
)
def test_any_group(template, device):
    group = gnnops.AutomorphismGroup(template)
    for support in (None, [len(group) - 1, 0], list(range(len(group)))[::-1]):
        assert_matches_reference(conv_case(group, 3, 2, 3, support), device)


@pytest.mark.parametrize("support", [None, torch.tensor([5, 2]), range(9)], ids=str)
@pytest.mark.parametrize("template", ["cycle6", "clique4", nx.petersen_graph()], ids=str)
def test_commutes_with_every_symmetry(template, support, device):
    group = gnnops.AutomorphismGroup(template)
    layer = gnnops.nn.GroupConv(group, 32, 32, support).to(device, torch.float64)
    x = torch.randn(1, len(group), 32, dtype=torch.float64, device=device)
    assert_close(layer(x[0, group.table]), layer(x)[0, group.table])


def test_a_hexagon_takes_twenty_blocks():
    assert gnnops.AutomorphismGroup("cycle6").work == 20


def test_path_conv_equals_conv1d(device):
    layer, x = gnnops.nn.PathConv(5, 7).to(device), torch.randn(4, 5, 7, device=device)
    expected = torch.conv1d(x.mT.double(), layer.weight.permute(2, 1, 0).double(), padding=1).mT
    assert_close(layer(x), expected.float())


@pytest.mark.parametrize(
    ("support", "error"), [([0, 6], IndexError), ([-1], IndexError), ([], ValueError)]
)
def test_bad_support(support, error):
    group = gnnops.AutomorphismGroup("cycle3")
    with pytest.raises(error, match="support"):
        gnnops.group_conv(torch.ones(1, 6, 2), torch.ones(len(support), 2, 2), group, support)
