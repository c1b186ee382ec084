import math
from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from scipy.stats import spearmanr
from torch.testing import assert_close

from gnnops.nn import consistency_loss, layer_correlation
from tests.promises import Case, Promises, assert_agree, with_gradients


def cosines(x):
    units = F.normalize(x, dim=1)
    return units @ units.T


def reference(layers, references=None):
    """The definition, over a tensor of all triples."""
    count = len(layers[0])
    i, j, k = torch.meshgrid([torch.arange(count)] * 3, indexing="ij")
    wanted = (i != j) & (i != k) & (j != k)
    if references is not None:
        wanted &= torch.isin(k, references)
    gaps = [(s[:, None] - s[None])[wanted] for s in map(cosines, layers)]
    total = 0 * sum(gap.sum() for gap in gaps)
    for before, now in pairwise(gaps):
        target = (1 + before.detach().sign()) / 2
        total = total + F.binary_cross_entropy_with_logits(now, target, reduction="sum")
    return total / max(int(wanted.sum()), 1)


def vectors(*shape):
    """The same in every dtype, and with no ties but those that a test makes."""
    return torch.randn(shape).half().bfloat16().double()


@pytest.mark.triton
class TestConsistencyLoss(Promises):
    def case(self, size, width):
        count = {0: 0, 1: 5, 2: 6, 3: 7, "large": 37}[size]
        return Case(
            lambda _, layers: consistency_loss(layers.unbind()),
            lambda layers: reference(layers.unbind()),
            (),
            {"layers": vectors(3, count, width)},
        )

    def misshapen(self, name, value):
        return [value[0], value[None]]

    test_over_two_billion_elements = None  # its kernel sees a share of the cosines, not the vectors

    transforms_refused = True

    def check_second_derivatives(self, case, function, inputs):
        with pytest.raises(RuntimeError, match="no second derivative"):
            torch.autograd.grad(function(*inputs), inputs, create_graph=True)


@pytest.mark.kernel
@pytest.mark.triton
def test_ties_widths_and_sampled_references(device):
    """The first layer's cosines are exact, and take only five values."""
    inputs = {"a": vectors(9, 4).sign(), "b": vectors(9, 5), "c": vectors(9, 2)}
    moved = {name: value.to(device) for name, value in inputs.items()}
    torch.manual_seed(1)
    chosen = torch.rand(9, device=device).argsort()[:4].cpu()
    torch.manual_seed(1)
    found = with_gradients(lambda **layers: consistency_loss([*layers.values()], 4), moved)
    expected = with_gradients(lambda **layers: reference([*layers.values()], chosen), inputs)
    assert_agree(found, expected, torch.float64)


@pytest.mark.kernel
@pytest.mark.triton
@pytest.mark.parametrize("layer", [0, 1])
def test_nan_in_any_layer_gives_nan(layer, device):
    layers = torch.randn(2, 5, 3, device=device)
    layers[layer, 2, 0] = math.nan
    assert consistency_loss(layers.unbind()).isnan()


def test_more_graphs_than_one_share():
    """Each pair of 260 graphs against one reference at a time, since all triples are too many."""

    def by_reference(x):
        before, now = map(cosines, x)
        total = 0
        for k, others in enumerate(~torch.eye(260, dtype=torch.bool)):
            gaps = [s[k, others, None] - s[k, others] for s in (before.detach(), now)]
            terms = F.softplus(gaps[1]) - gaps[1] * (1 + gaps[0].sign()) / 2
            total = total + terms.sum() - terms.trace()
        return total / (260 * 259 * 258)

    inputs = {"x": torch.randn(2, 260, 4).double()}
    found = with_gradients(lambda x: consistency_loss(x.unbind()), inputs)
    assert_agree(found, with_gradients(by_reference, inputs), torch.float64)


@pytest.mark.kernel
@pytest.mark.triton
def test_references_taken_in_shares(monkeypatch, device):
    monkeypatch.setattr("gnnops.ops.consistency._COSINES", 3 * 9 * 4)
    x = vectors(3, 9, 4)
    found = with_gradients(lambda x: consistency_loss(x.unbind()), {"x": x.to(device)})
    assert_agree(found, with_gradients(lambda x: reference(x.unbind()), {"x": x}), torch.float64)


def test_first_to_last():
    layers = vectors(4, 6, 3).unbind()
    assert_close(consistency_loss(layers, first_to_last=True), reference(layers[::3]))


@pytest.mark.kernel
@pytest.mark.triton
@pytest.mark.parametrize(("layers", "graphs"), [(3, 0), (3, 1), (3, 2), (1, 5)])
def test_nothing_to_compare_gives_zero(layers, graphs):
    x = torch.randn(layers, graphs, 4, requires_grad=True)
    loss = consistency_loss(x.unbind())
    loss.backward()
    assert loss == 0 and not x.grad.any()


@pytest.mark.kernel
@pytest.mark.triton
def test_a_zero_vector_gets_no_gradient():
    x = vectors(2, 5, 3)
    x[:, 1] = 0
    loss, grad = with_gradients(lambda x: consistency_loss(x.unbind()), {"x": x})
    assert_close(loss, reference(x.unbind()))
    assert grad.isfinite().all() and not grad[:, 1].any()


@pytest.mark.kernel
@pytest.mark.triton
@pytest.mark.parametrize("scale", [1e20, 1e-25])
def test_the_scale_of_a_vector_does_not_matter(scale, device):
    x, scales = vectors(2, 5, 3), torch.tensor([1, scale, scale, 1, scale])[:, None]
    scaled = {"x": (x * scales).to(device, torch.float32)}
    loss, grad = with_gradients(lambda x: consistency_loss(x.unbind()), scaled)
    expected = with_gradients(lambda x: reference(x.unbind()), {"x": x})
    assert_agree([loss, grad.cpu() * scales], expected, torch.float32)


def test_bad_input():
    x = torch.ones(4, 2)
    for layers in ([], x, [x, x[:3]], [x, x.double()]):
        with pytest.raises(ValueError, match="layers"):
            consistency_loss(layers)
    with pytest.raises(ValueError, match="references"):
        consistency_loss([x, x], 0)


def test_correlation_is_scipys():
    layers = vectors(3, 9, 4)[:, [0, 0, *range(9)]].unbind()
    others = ~torch.eye(11, dtype=torch.bool)
    rows = [cosines(x).float()[others].view(11, 10) for x in layers]
    each = [spearmanr(*pair)[0] for i in (0, 1) for pair in zip(*rows[i : i + 2], strict=True)]
    assert layer_correlation(layers) == pytest.approx(sum(each) / len(each))
    assert layer_correlation([layers[0], 2 * layers[0]]) == pytest.approx(1)
    for count in (0, 1, 2):
        assert math.isnan(layer_correlation([x[:count] for x in layers]))
