"""Seeded draws of shapes, dtypes, `dim` and `out`, against plain PyTorch and the real package."""

import itertools
import math
import random

import pytest
import torch
from torch.testing import assert_close

import gnnops.torch_scatter as ours
from gnnops.torch_scatter import _reducing
from gnnops.torch_scatter.utils import broadcast

SCATTERS = ["sum", "add", "mul", "mean", "min", "max"]
SEGMENTS = ["sum", "add", "mean", "min", "max"]
COMPOSITES = ["softmax", "log_softmax", "logsumexp", "std"]
NAMES = [
    *(f"scatter_{name}" for name in SCATTERS + COMPOSITES),
    *(f"segment_{name}_{form}" for name in SEGMENTS for form in ("coo", "csr")),
    *("gather_coo", "gather_csr"),
]
REALS = [torch.float64, torch.float32, torch.bfloat16, torch.float16]


@pytest.fixture(params=[pytest.param("kernels", marks=pytest.mark.kernel), "torch"])
def route(request, monkeypatch):
    monkeypatch.setattr(_reducing, "_FEW", 0)
    if request.param == "torch":
        monkeypatch.setattr(_reducing, "_is_native", lambda *_: False)


def draw(name, seed):
    """Keyword arguments, and for the reference the group of each item, the axis and the count."""
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    kind, how = name.split("_")[0], name.split("_", 1)[1]
    is_composite = how in COMPOSITES
    dtype = rng.choice(
        REALS[:2] if is_composite else [*REALS, torch.int64, torch.int32, torch.int16]
    )
    shape = [rng.choice([1, 2, 3]) for _ in range(rng.randint(1, 4))]
    shape[-1] = rng.choice([1, 3, 21])
    dim, size = rng.randrange(len(shape)), rng.randint(1, 4)
    shape[dim] = rng.choice([1, 4, 7])
    if kind == "scatter":
        sizes = [n if axis == dim or rng.random() < 0.7 else 1 for axis, n in enumerate(shape)]
        sizes = rng.choice([[shape[dim]], sizes, sizes[: max(dim + 1, 2)]])
    else:
        sizes = [n if kind == "gather" or rng.random() < 0.7 else 1 for n in shape[:dim]]
        sizes.append(shape[dim])
    index = torch.randint(size, sizes, generator=generator)
    index = index if kind == "scatter" else index.sort().values
    groups = broadcast(index, torch.empty(shape), dim)
    other = [size if axis == dim else n for axis, n in enumerate(shape)]
    shape, other = (other, shape) if kind == "gather" else (shape, other)

    def values(sizes):
        if dtype in REALS[:2]:
            return torch.randn(sizes, generator=generator, dtype=dtype)
        drawn = torch.randint(-2, 3, sizes, generator=generator)  # exact, with ties
        return (drawn.masked_fill(drawn == 0, 1) if how == "mul" else drawn).to(dtype)

    given = {"src": values(shape[::-1]).permute(*range(len(shape))[::-1]), "index": index}
    if name.endswith("csr"):
        bounds = torch.arange(size + 1).expand(*sizes[:-1], -1).contiguous()
        given["indptr"] = torch.searchsorted(given.pop("index"), bounds)
    elif kind != "gather" and rng.random() < 0.5:
        given["dim_size"] = size
    if kind == "scatter":
        given["dim"] = dim - len(shape) * rng.randint(0, 1)
    if "softmax" not in name and rng.random() < 0.3:
        given["out"] = values(other)
    elif "index" in given and "dim_size" not in given and kind != "gather":
        size = int(index.max()) + 1
    return given, groups, dim, size


def group_value(name, items, before):
    """The result for one group, from its items and what `out` held."""
    how = name.split("_")[1]
    held = [] if before is None or name.endswith("csr") else [before]
    everything = torch.stack([*held, *items]) if held or len(items) else items
    zero = items.sum()
    if how in ("sum", "add", "mul"):
        return everything.prod() if how == "mul" else everything.sum()
    if how == "mean":
        return everything.sum() / max(len(items), 1)
    if how == "std":
        squares = (items - items.sum() / max(len(items), 1)).square().sum() + sum(held)
        return (squares / (max(len(items) - 1, 1) + 1e-6)).sqrt()
    if how == "logsumexp":
        return everything.logsumexp(0) if len(everything) else zero
    return everything[getattr(everything, f"arg{how}")()] if len(everything) else zero


def reference(name, given, groups, dim, size):
    src, before = given["src"].double(), given.get("out")
    if name.startswith("gather"):
        return src.gather(dim, groups)
    shape = [size if axis == dim else n for axis, n in enumerate(src.shape)]
    out = torch.zeros(src.shape if "softmax" in name else shape, dtype=torch.float64)
    arg = torch.full(shape, src.size(dim))
    for place in itertools.product(*map(range, shape)):
        line = (*place[:dim], slice(None), *place[dim + 1 :])
        members = (groups[line] == place[dim]).nonzero().flatten()
        items = src[line][members]
        if "softmax" in name:
            out[line][members] = getattr(items, name.split("_", 1)[1])(0)
            continue
        held = None if before is None else before[place].double()
        out[place] = value = group_value(name, items, held)
        is_new = held is None or name.endswith("csr") or value != held
        if is_new and (items == value).any():
            arg[place] = members[items == value][0]
    if "mean" in name and not given["src"].is_floating_point():
        out = out.floor() if name.startswith("scatter") else out.trunc()
    return (out, arg) if "min" in name or "max" in name.split("_") else out


def run(function, given):
    """The results, and the gradient of `src`. That of a deviation of 0 is not finite."""
    given = {k: v.clone() if isinstance(v, torch.Tensor) else v for k, v in given.items()}
    src = given["src"].requires_grad_(given["src"].dtype in REALS[:2])
    found = function(**given)
    out, *args = found if isinstance(found, tuple) else (found,)
    weights = torch.arange(out.numel()).view(out.shape).cos().to(out.dtype)
    grads = torch.autograd.grad(out, src, weights) if out.requires_grad else ()
    return given, [out.detach().to(src.dtype), *args, *(g.nan_to_num(0, 0, 0) for g in grads)]


def assert_same(name, seed, found, expected):
    limit = {2: 1e-2, 4: 1e-4, 8: 1e-9}[found[0].element_size()] * found[0].is_floating_point()
    assert_close(
        found, expected, rtol=limit, atol=limit, equal_nan=True, msg=lambda m: f"{name} {seed}: {m}"
    )


@pytest.mark.parametrize("name", NAMES)
def test_against_plain_pytorch(name, route):
    for seed in range(16):
        given, *layout = draw(name, seed)
        if name == "scatter_std" and "out" in given:
            given["out"] = given["out"].abs()
        used, found = run(getattr(ours, name), given)
        _, expected = run(lambda n=name, at=layout, **kw: reference(n, kw, *at), given)
        assert_same(name, seed, found, expected)
        if "out" in given and name != "scatter_std":
            assert torch.equal(used["out"], found[0])


@pytest.mark.parametrize("name", NAMES)
def test_against_the_real_package(name, route):
    real = pytest.importorskip("torch_scatter")
    for seed in range(150):
        given, groups, dim, _ = draw(name, seed)
        # With `out`, the package's sorted reductions start every slice from group 0, and its
        # log-sum-exp clears the empty groups.
        if (name.startswith("segment") and name.endswith("coo")) or name == "scatter_logsumexp":
            given.pop("out", None)
        if "mean" in name or name == "scatter_std":  # it counts before it broadcasts
            given |= {"index": groups} if name.startswith("scatter") else {}
        if name.endswith("coo"):  # and its gradients do not broadcast
            given["index"] = given["index"].expand(*given["src"].shape[:dim], -1)
        found, expected = (run(getattr(one, name), given)[1] for one in (ours, real))
        assert_same(name, seed, found, expected)


@pytest.mark.parametrize("name", NAMES)
def test_torchscript(name):
    scripted = torch.jit.script(getattr(ours, name))
    for seed in range(5):
        given = draw(name, seed)[0]
        found, expected = (run(one, given)[1] for one in (scripted, getattr(ours, name)))
        assert_same(name, seed, found, expected)


@pytest.mark.kernel
@pytest.mark.parametrize("how", ["sum", "mean", "max"])
@pytest.mark.parametrize("shape", [(40_000, 1), (9_000, 19), (5, 6_000, 8)])
def test_large_inputs_give_the_same_bits_on_any_number_of_threads(how, shape):
    src, dim = torch.randn(shape, requires_grad=True), len(shape) - 2
    index = torch.randint(500, (shape[dim],)).sort().values
    indptr = torch.searchsorted(index, torch.arange(501)).expand(*shape[:dim], -1)
    start = torch.zeros(*shape[:dim], 500, shape[-1])
    expected = start.scatter_reduce(
        dim, broadcast(index, src, dim), src, how.replace("max", "amax"), include_self=False
    )
    threads, found = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            outs = (
                ours.scatter(src, index, dim, None, 500, how),
                ours.segment_csr(src, indptr, None, how),
            )
            found += [(out, *torch.autograd.grad(out, src, expected.detach())) for out in outs]
    finally:
        torch.set_num_threads(threads)
    assert_close(
        found[0],
        (expected, *torch.autograd.grad(expected, src, expected.detach())),
        rtol=1e-4,
        atol=1e-4,
    )
    for other in found[1:]:
        assert_close(other, found[0], rtol=0, atol=0)


@pytest.mark.parametrize("how", ["sum", "mean", "mul", "min"])
def test_every_kind_of_derivative(how, route):
    src = torch.randn(6, 3, dtype=torch.float64)
    src[0, 0] = 0
    arguments = src.requires_grad_(), torch.tensor([0, 2, 0, 2, 2, 3]), 0, None, 5, how
    assert torch.autograd.gradcheck(
        ours.scatter, arguments, check_forward_ad=how != "mul", check_batched_grad=True
    )
    assert torch.autograd.gradgradcheck(ours.scatter, arguments)
    with pytest.raises(RuntimeError, match="gnnops has no derivative"):
        torch.func.jvp(lambda x: ours.scatter_mul(x, arguments[1], 0), (src,), (src,))


def test_awkward_values(route):
    index, nan, inf = torch.tensor([0, 0, 1, 1, 2, 2, 3, 3]), math.nan, math.inf
    out, arg = ours.scatter_max(
        torch.tensor([nan, 1, 1, nan, -inf, -inf, -3, -3]), index, dim_size=5
    )
    assert_close(out, torch.tensor([nan, nan, 0, -3, 0]), equal_nan=True)
    assert arg.tolist() == [0, 3, 8, 6, 8]
    ones, group = torch.ones(1000, dtype=torch.bfloat16), torch.zeros(1000, dtype=torch.long)
    assert (ours.scatter_sum(ones, group).item(), ours.scatter_mean(ones, group).item()) == (
        1000,
        1,
    )
    assert ours.scatter_softmax(torch.tensor([1e3, 1e3]), group[:2]).tolist() == [0.5, 0.5]
    assert ours.scatter_sum(torch.tensor([True, True]), group[:2]).tolist() == [True]


def test_runs_that_leave_items_out(route):
    src, indptr = torch.arange(1.0, 7, requires_grad=True), torch.tensor([1, 3, 3, 5])
    out = ours.segment_csr(src, indptr)
    assert out.tolist() == [5, 0, 9]
    assert torch.autograd.grad(out, src, out)[0].tolist() == [0, 5, 5, 9, 9, 0]
    assert ours.gather_csr(out, indptr, -torch.ones(6)).tolist() == [-1, 5, 5, 9, 9, -1]


@pytest.mark.parametrize("how", SEGMENTS)
def test_nothing_to_reduce(how):
    src, index = torch.zeros(0, 0, 3, requires_grad=True), torch.zeros(0, dtype=torch.long)
    outs = [
        *(ours.scatter(src, index, 0, reduce=how), ours.segment_coo(src, index, reduce=how)),
        *(ours.segment_csr(src, index, reduce=how), ours.gather_coo(src, index)),
        ours.gather_csr(src, index),
    ]
    for out in outs:
        assert out.shape == torch.autograd.grad(out.sum(), src)[0].shape == src.shape
    assert ours.scatter(torch.zeros(0), index, dim_size=2, reduce=how).tolist() == [0, 0]


def test_bad_input_is_refused(monkeypatch):
    monkeypatch.setattr(_reducing, "_FEW", 0)
    src, index = torch.ones(3, 9), torch.tensor([0, 1, 2])
    for function in (ours.scatter_sum, ours.scatter_max, ours.scatter_softmax):
        for rows in (src, src[:, :1]):
            with pytest.raises(IndexError, match="index has -100"):
                function(rows, torch.tensor([0, -100, 1]), 0)
            with pytest.raises(IndexError, match="index has 2"):
                function(rows, index, 0, dim_size=2)
        with pytest.raises(ValueError, match="does not fit src"):
            function(src, index)
    for indptr in ([0, 2, 1, 3], [0, 1, 2, 4], [-1, 1, 2, 3]):
        with pytest.raises(IndexError, match="indptr"):
            ours.segment_csr(src, torch.tensor(indptr))
    with pytest.raises(IndexError, match="index has 3"):
        ours.gather_coo(src, index + 1)
    with pytest.raises(IndexError, match="dim is 2"):
        ours.scatter(src, index, 2)
    with pytest.raises(ValueError, match="reduce"):
        ours.scatter(src, index, 0, reduce="median")
    with pytest.raises(ValueError, match="out must"):
        ours.scatter(src, index, 0, torch.ones(3, 2))
    with pytest.raises(ValueError, match="int64"):
        ours.scatter(src, index.float(), 0)


def test_compiles_whole():
    def pooled(src, index):
        weights = ours.scatter_softmax(src, index, 0, 4)
        return ours.scatter_max(weights, index, 0, None, 4), ours.scatter_mean(
            src, index, 0, None, 4
        )

    given = torch.randn(9, 3), torch.randint(3, (9,))
    assert_close(torch.compile(pooled, fullgraph=True, backend="eager")(*given), pooled(*given))
