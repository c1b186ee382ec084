import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import gnnops
from gnnops.ops._dtypes import accumulator
from gnnops.ops.dense import TILED, NeighbourSums, Norm, TupleSums, dense
from gnnops.ops.linear import linear
from gnnops.plans.pattern import Pattern
from tests.graphs import random_batch
from tests.promises import (
    DTYPES,
    WIDTHS,
    Case,
    Promises,
    assert_agree,
    assert_matches_reference,
    values,
)

TAPS = [(0, 0, 1), (0, 1, 0), (1, 0, 0), (1, 2, 1), (1, 1, 1)]  # position 2 gets nothing


def normalised(z, gain, shift, relu=True, shares=None, running=None):
    shares = z.new_ones(len(z), 1) if shares is None else shares[:, None]
    counted, total = z.where(shares > 0, 0), shares.sum().clamp(min=0.1)
    mean = (shares * counted).sum(0) / total
    variance = (shares * (counted - mean).square()).sum(0) / total
    mean, variance = running or (mean, variance)
    out = (z - mean) / (variance + 0.5).sqrt() * gain + shift
    return out.relu() if relu else out


def sources(kind, size):
    """The rows, the structure, what the block reads through, and the same in plain PyTorch."""
    sizes = {"large": [40, 0, 30, 9]}.get(size) or [3, 0, 2] * size
    edges = random_batch([20 * n for n in sizes] if size == "large" and kind == "sums" else sizes)
    nodes = edges.targets
    matrix = torch.zeros(nodes, nodes, dtype=torch.float64)
    matrix.index_put_(tuple(edges.index.flip(0)), matrix.new_ones(()), accumulate=True)
    if kind == "sums":
        structure = edges.graph(), torch.tensor([0.25])
        return (
            nodes,
            structure,
            lambda s, dtype: NeighbourSums(s[0], s[1].to(accumulator(dtype))),
            lambda x: matrix @ x + 1.25 * x,
        )
    if kind == "tuples":
        space = gnnops.TupleSpace(edges.graph(), 2)
        u, v = space.nodes().T

        def summed(x):
            square = x.new_zeros(nodes, nodes, x.size(1)).index_put((u, v), x)
            sums = (torch.einsum(f, matrix, square) for f in ("uw,wvc->uvc", "vw,uwc->uvc"))
            return torch.cat([x, *(part[u, v] for part in sums)], 1)

        return space.num_tuples, space, lambda space, _: TupleSums(space), summed
    rows = 2100 if size == "large" else 9 * size
    if kind == "pattern":
        return rows, Pattern.of(TAPS, (3, 3, 2)), lambda pattern, _: pattern, lambda x: x
    return rows, (), lambda *_: None, lambda x: x


def product(kind, x, weight):
    if kind != "pattern":
        return x @ weight.T
    groups = x.unflatten(0, (len(x) // 3, 3))
    nothing = x.new_zeros(len(groups), weight.size(2))
    parts = [
        sum((groups[:, p] @ weight[w] for r, p, w in TAPS if r == q), nothing) for q in range(3)
    ]
    return torch.stack(parts, 1).flatten(0, 1)


def block_case(size, width, kind="rows", steps=("weight", "norm"), relu=False, outputs=None):
    """ReLU is smooth enough for every test only in float64, so most variants go without."""
    rows, structure, through, read = sources(kind, size)
    outputs = (outputs or width + 4) if "weight" in steps else width
    inputs = {"x": values(rows, width)}
    if "before" in steps:
        inputs["first_gain"] = values(width)
    if "weight" in steps:
        columns = width * (3 if kind == "tuples" else 1)
        inputs["weight"] = values(
            *((2, width, outputs) if kind == "pattern" else (outputs, columns))
        )
    if "extra" in steps:
        inputs |= {"extra": values(rows, width + 1), "extra_weight": values(outputs, width + 1)}
    if "bias" in steps:
        inputs["bias"] = values(outputs)
    if "norm" in steps:
        inputs |= {"norm_weight": values(outputs), "norm_bias": values(outputs)}
    if "residual" in steps:
        inputs["residual"] = values(rows, outputs)
    shares = torch.randint(3, (rows,)).float() if "shares" in steps else None
    running = (values(outputs).float(), values(outputs).abs().float()) if "running" in steps else ()

    def op(structure, x, weight=None, bias=None, norm_weight=None, norm_bias=None, **rest):
        structure, shares, running = structure
        if "before" in steps:
            gain = rest.pop("first_gain")  # also the shift, whose gradient alone could be all 0
            x = dense(x, norm=Norm(gain, gain / 2, 0.5, relu), finish=False)
        norm = None if norm_weight is None else Norm(norm_weight, norm_bias, 0.5, relu, *running)
        out = dense(
            x, weight, bias, norm, through=through(structure, x.dtype), row_weight=shares,
            finish="pending" not in steps, **rest,
        )  # fmt: skip
        return dense(out) if "pending" in steps else out

    def reference(x, weight=None, bias=0, residual=0, **rest):
        if "before" in steps:
            x = normalised(x, rest["first_gain"], rest["first_gain"] / 2, relu)
        z = x if weight is None else product(kind, read(x), weight) + bias
        if "extra" in steps:
            z = z + rest["extra"] @ rest["extra_weight"].T
        if "norm" in steps:
            weights, fixed = (
                None if shares is None else shares.double(),
                [t.double() for t in running],
            )
            z = normalised(z, rest["norm_weight"], rest["norm_bias"], relu, weights, fixed)
        return z + residual

    return Case(op, reference, (structure, shares, running), inputs)


VARIANTS = {
    "linear": {"steps": ("weight", "bias")},
    "norm": {"steps": ("norm", "residual", "shares")},
    "block": {"steps": ("before", "weight", "extra", "norm", "residual", "shares")},
    "running": {"steps": ("weight", "bias", "norm", "running", "residual")},
    "sums": {"kind": "sums", "steps": ("weight", "norm", "pending")},
    "tuples": {"kind": "tuples"},
    "pattern": {"kind": "pattern", "steps": ("before", "weight", "norm", "residual", "running")},
    "convolution": {"kind": "pattern"},
}


class TestDense(Promises):
    variants, traced = VARIANTS, ["block", "tuples"]

    def case(self, size, width, **variant):
        return block_case(size, width, **variant)

    @pytest.mark.kernel
    @pytest.mark.parametrize("dtype", DTYPES, ids=str)
    def test_matches_reference_at_any_width(self, variant, dtype, device):
        """Normalising undoes a scale, so with few inputs a gradient is nearly all cancellation."""
        for width in WIDTHS if dtype == torch.float64 else [8, 24, 37, 64]:
            assert_matches_reference(self.case(3, width, **variant), device, dtype)

    def misshapen(self, name, value):
        return [] if name.startswith("first") else [value[None]]

    def test_errors_name_the_argument(self, device):
        case = self.case(2, 4, steps=("weight", "extra", "bias", "norm", "residual")).on(device)
        for name, value in case.inputs.items():
            with pytest.raises(ValueError, match=rf"\b{name}\b"):
                case.run(**case.inputs | {name: value[None]})

    def compare_non_finite(self, found, expected):
        """As in any matrix product, infinity may become NaN."""
        assert_close([out.isfinite().cpu() for out in found], [out.isfinite() for out in expected])

    def independent_axis(self, name, value):
        return -1

    def check_with_zeros_in_front(self, variant, device, elements):
        super().check_with_zeros_in_front({"steps": ("norm", "residual")}, device, elements)


@pytest.mark.kernel
@pytest.mark.parametrize("name", VARIANTS)
def test_relu(name, device):
    for dtype in (torch.float64, torch.float32):
        assert_matches_reference(block_case(2, 19, relu=True, **VARIANTS[name]), device, dtype)


def test_second_derivatives_through_relu():
    case = block_case(1, 2, relu=True, **VARIANTS["block"])
    inputs = [value.requires_grad_() for value in case.inputs.values()]
    assert torch.autograd.gradgradcheck(
        lambda *tensors: case.run(**dict(zip(case.inputs, tensors, strict=True))), inputs
    )


@pytest.mark.kernel
@pytest.mark.parametrize("shape", [(1, 1), (130, 2), (2, 130), (300, 200), (80, 80)], ids=str)
def test_uneven_shapes(shape, device):
    inputs, outputs = shape
    case = block_case(7, inputs, steps=("before", "weight", "bias"), outputs=outputs)
    assert_matches_reference(case, device, torch.float32)


@pytest.mark.kernel
def test_triples(device):
    space = gnnops.TupleSpace(random_batch([4, 0, 1, 7]).graph(), 3).to(device)
    inputs = values(space.num_tuples, 9), values(5, 36)
    x, weight = inputs = [tensor.float().to(device).requires_grad_() for tensor in inputs]
    found = dense(x, weight, through=TupleSums(space))
    expected = F.linear(gnnops.tuple_aggregate(x, space, include_self=True).flatten(1), weight)
    grads = [torch.autograd.grad(out, inputs, expected.detach()) for out in (found, expected)]
    assert_agree([found.detach(), *grads[0]], [expected.detach(), *grads[1]], torch.float32)


@pytest.mark.kernel
@pytest.mark.parametrize("name", ["running", "sums"])
def test_no_gradient_gives_the_same(name, device):
    case = block_case(3, 21, relu=True, **VARIANTS[name]).on(device, torch.float32)
    with torch.no_grad():
        found = case.run(**case.inputs)
    assert_close(found, case.run(**case.inputs))


@pytest.mark.kernel
@pytest.mark.parametrize("multiplied", [False, True])
def test_statistics_survive_a_large_offset(multiplied, device):
    x = torch.randn(5000, 3, device=device) * torch.tensor([1, 1, 0], device=device) + 1e4
    ones, mean, variance = torch.ones(3, 3, device=device)
    batches = torch.tensor(0, device=device)
    norm = Norm(ones, ones, 1e-5, False, mean, variance, batches, 1.0)
    out = dense(x, torch.eye(3, device=device) if multiplied else None, norm=norm)
    assert_close(mean, x.double().mean(0).float())
    assert_close(variance, x.double().var(0).float(), rtol=1e-3, atol=0)
    assert out[:, 2].eq(1).all() and batches == 1


@pytest.mark.skipif(not TILED, reason="needs AVX2")
def test_a_row_has_the_same_bits_anywhere():
    x, weight, order = torch.randn(333, 70), torch.randn(50, 70), torch.randperm(333)
    found, expected = (linear(rows, weight, same_bits=True) for rows in (x[order], x))
    assert torch.equal(found, expected[order])
