"""Users' own layers: what is fused, and that all of it gives PyG's values and gradients."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import degree, scatter, softmax

import gnnops
from benchmarks.pyg_catalogue import Largest
from tests.graphs import random_edges
from tests.pyg.helpers import accelerated, assert_as_pyg, outcome, randn

NODES, EDGES, WIDTH = 7, 90, 8


class Own(MessagePassing):
    def __init__(self, formula, aggr="sum", **options):
        super().__init__(aggr, **options)
        self.formula, self.lin, self.wide = formula, nn.Linear(WIDTH, WIDTH), nn.Linear(16, WIDTH)
        self.scale, self.drop = nn.Parameter(torch.randn(WIDTH)), nn.Dropout(0.3)
        self.double()

    def forward(self, x, edge_index, e, w):
        return self.propagate(edge_index, x=x, e=e, w=w)

    def message(self, x_j, x_i, e, w):
        return self.formula(self, x_j, x_i, e, w)


def given(x=None):
    edges = random_edges(NODES, NODES, EDGES).index
    return randn(NODES, WIDTH) if x is None else x, edges, randn(EDGES, WIDTH), randn(EDGES, 1)


def stores(layer, *args):
    with Largest() as largest:
        layer(*args)
    return largest.numel >= EDGES * WIDTH


ANY_REDUCTION = [
    lambda s, j, i, e, w: j,
    lambda s, j, i, e, w: F.relu(e + j) * w,
    lambda s, j, i, e, w: w.view(-1, 1) * (j * e).relu(),
    lambda s, j, i, e, w: torch.mul(e, j) / w.exp(),
    lambda s, j, i, e, w: s.lin(j).tanh() * s.scale - 2 * i + 1,
    lambda s, j, i, e, w: (j + e).relu() + i + 1e-7,
    lambda s, j, i, e, w: s.wide(torch.cat([i, j - i], dim=-1)) + j,
    lambda s, j, i, e, w: torch.cat([j[:, :3] * w, j[..., 3:] + i[:, 3:]], 1),
    lambda s, j, i, e, w: j * (j * i).sum(-1, keepdim=True),
    lambda s, j, i, e, w: (j.view(-1, 2, 4) * e[:, :2, None]).flatten(1),
]
LINEAR_REDUCTION = [
    lambda s, j, i, e, w: (j - i) * w,
    lambda s, j, i, e, w: i.sigmoid() * j + i,
    lambda s, j, i, e, w: s.lin(j * w + e) @ s.lin.weight,
    lambda s, j, i, e, w: (j.unsqueeze(1) * e[:, :2].unsqueeze(-1)).mean(dim=1),
]


@pytest.mark.parametrize("aggr", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("formula", ANY_REDUCTION + LINEAR_REDUCTION)
def test_known_forms_store_no_message(formula, aggr):
    args = given()
    fast = assert_as_pyg(Own(formula, aggr), *args)
    if aggr in ("sum", "mean") or formula in ANY_REDUCTION:
        assert not stores(fast, *args)
        assert gnnops.acceleration_report(fast).changed == {"": "Own"}


STEPS = [
    *("({} + {})", "({} - {})", "({} * {})", "({} / (1 + {}.abs()))", "(-{})", "(2 - {})"),
    *("{}.relu()", "F.leaky_relu({}, 0.3)", "torch.tanh({})", "({} * 0.5)", "({} ** 2)"),
    *("({}).sum(-1, keepdim=True)", "({} * s.scale)", "s.drop({})", "{}[..., :1]"),
    *("s.lin({} + j)", "s.wide(torch.cat([{} * i, {} + j], -1))", "torch.maximum({}, {})"),
    "(({} + j).view(-1, 2, 4) * e[:, :2, None]).view(-1, 8)",
    "(({} + i).reshape(j.size(0), 4, 2)).mean(1).sum(1)[:, None]",
]


def expression(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice("jjjiiew")
    step = rng.choice(STEPS)
    return step.format(*(expression(rng, depth - 1) for _ in range(step.count("{}"))))


def test_random_formulas():
    for seed in range(300):
        rng = random.Random(seed)
        text = f"{expression(rng, 3)} + {rng.choice(['0', '0', 'j'])}"
        # The tiny term breaks ties, whose gradient PyG shares out.
        aggr = rng.choice(["sum", "mean", "max", ["mean", "var"]])
        text += " + w / 1000" * (aggr == "max")
        flow = rng.choice(["source_to_target", "target_to_source"])
        layer = Own(eval(f"lambda s, j, i, e, w: {text}"), aggr, flow=flow)
        try:
            assert_as_pyg(layer, *given())
        except Exception as error:
            raise AssertionError(f"{text}, {aggr}, {flow}") from error


class Triple(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 3 * x

    @staticmethod
    def backward(ctx, grad):
        return 5 * grad


def written_over(s, j, i, e, w):
    shifted = e + 1
    out = j + shifted
    shifted[:, 0] = 0
    return out


def unrecorded(s, j, i, e, w):
    with torch.no_grad():
        constant = j + e
    return constant * j


@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        (lambda s, j, i, e, w: Triple.apply(j), "uses apply"),
        (lambda s, j, i, e, w: checkpoint(s.lin, j, use_reentrant=False), "uses checkpoint"),
        (lambda s, j, i, e, w: j if isinstance(j, torch.Tensor) else i, "uses isinstance"),
        (lambda s, j, i, e, w: j if torch.is_tensor(j) else i, "uses is_tensor"),
        (lambda s, j, i, e, w: j + F.relu(j, inplace=True), "works in place"),
        (lambda s, j, i, e, w: torch.add(j, j.mul_(2)), "works in place"),
        (written_over, "works in place"),
        (unrecorded, "uses no_grad"),
    ],
)
def test_code_that_needs_real_tensors_gets_them(formula, reason):
    fast = assert_as_pyg(Own(formula), *given())
    assert gnnops.acceleration_report(fast).changed[""].endswith(reason)


def test_what_a_message_keeps_is_a_tensor():
    class Keeping(Own):
        def message(self, x_j, e, w):
            self.last = x_j * w
            return self.last

    layer, args = Keeping(None), given()
    fast = accelerated(layer)
    assert_close((fast(*args), fast.last), (layer(*args), layer.last))


def test_rows_that_no_edge_reads_may_be_infinite():
    class Normalised(MessagePassing):
        def forward(self, x, edge_index):
            ends = [degree(row, NODES, x.dtype).rsqrt()[:, None] for row in edge_index]
            return self.propagate(edge_index, x=x, norm=tuple(ends))

        def message(self, x_j, norm_i, norm_j):
            return norm_i * (norm_j * x_j)

    assert_as_pyg(Normalised(), *given()[:2])


def test_differences_of_large_coordinates_keep_their_digits():
    layer, (_, edges, e, w) = Own(lambda s, j, i, e, w: j - i), given()
    x = 1e6 + torch.randn(NODES, 3)
    assert_close(accelerated(layer)(x, edges, e, w), layer(x, edges, e, w))


def test_own_aggregate_and_update_with_special_arguments():
    class Special(MessagePassing):
        def forward(self, x, edge_index):
            return self.propagate(edge_index, x=x, size=(NODES, 11))

        def message(self, x_j, edge_index_j, index, size_i, size_j, factor=2.0):
            weight = softmax(x_j.sum(1) + edge_index_j / size_j, index, None, size_i)
            return factor * x_j * weight[:, None], x_j

        def aggregate(self, inputs, index, dim_size):
            weighted, plain = inputs
            return scatter(weighted, index, 0, dim_size) * scatter(plain, index, 0, dim_size, "max")

        def update(self, out, x):
            return out * x[0].sum()

    args = (randn(NODES, WIDTH), None), random_edges(NODES, 11, EDGES).index
    assert not stores(assert_as_pyg(Special(), *args), *args)


@pytest.mark.parametrize("formula", [ANY_REDUCTION[1], LINEAR_REDUCTION[0], ANY_REDUCTION[4]])
@pytest.mark.parametrize("edges", [0, 1, EDGES])
def test_other_shapes(formula, edges):
    x, index, e, w = given(randn(2, NODES, WIDTH))
    for features in (x, x[0].detach().requires_grad_()):
        fast = assert_as_pyg(Own(formula), features, index[:, :edges], e[:edges], w[:edges])
    assert_close(outcome(fast, x, index.int(), e, w), outcome(fast, x, index, e, w))


@pytest.mark.parametrize("formula", ANY_REDUCTION + LINEAR_REDUCTION)
def test_autocast_gives_pygs_dtype(formula):
    layer, args = (
        Own(formula, "mean").float(),
        [t.float() if t.is_floating_point() else t for t in given()],
    )
    with torch.autocast("cpu"):
        args[0] = layer.lin(args[0])
        assert_close(accelerated(layer)(*args), layer(*args), rtol=0.1, atol=0.1)


def test_bad_calls_are_refused():
    fast, (x, edges, e, w) = accelerated(Own(ANY_REDUCTION[1])), given()
    with pytest.raises(IndexError, match="edge_index"):
        fast(x, edges - 1, e, w)
    with pytest.raises(RuntimeError, match="must match"):
        fast(x, edges, e[1:], w)
    with pytest.raises(ValueError, match="integer"):
        fast(x, edges.float(), e, w)
