"""The dense half: our linear map, the fused MLP, and whole steps against their products' floor."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F

import gnnops
from benchmarks import graphs
from benchmarks.harness import Case, Contest, Settings, forward_backward
from benchmarks.training import plain, product_flops, trainer
from gnnops.ops.linear import linear

ROWS = 18_000  # the pairs of nodes in 32 ZINC molecules


def cases(settings: Settings) -> Iterator[Case]:
    for width in settings.widths:
        yield Case("linear map", f"linear {width}", partial(product, settings, width))
        yield Case("MLP", f"mlp {width}", partial(mlp, settings, width))
    for name in ("delta-2-lgnn", "ppgn", "m1", "autobahn"):
        for width in [width for width in settings.widths if 32 <= width <= 128]:
            yield Case("steps", f"floor of {name} {width}", partial(step, settings, name, width))


def product(settings: Settings, width: int) -> Contest:
    inputs = [settings.randn(ROWS, width), settings.randn(width, width)]
    run = partial(forward_backward, inputs=inputs, upstream=settings.randn(ROWS, width, grad=False))
    ours, theirs = (run(partial(function, *inputs)) for function in (linear, F.linear))
    return Contest(ours, {"PyTorch": theirs}, flops=6 * ROWS * width**2)


def mlp(settings: Settings, width: int) -> Contest:
    x, upstream = settings.randn(ROWS, width), settings.randn(ROWS, width, grad=False)
    fused = gnnops.nn.MLP(width, width, width).to(settings.device, settings.dtype)
    ours, theirs = (
        forward_backward(partial(layers, x), [x, *layers.parameters()], upstream)
        for layers in (fused, plain(fused))
    )
    return Contest(ours, {"PyTorch": theirs}, flops=12 * ROWS * width**2)


def step(settings: Settings, name: str, width: int) -> Contest:
    """Four layers on 32 molecules, whose structure is built beforehand."""
    data = graphs.sample("zinc", settings, 32)
    data = data.with_field("y", torch.zeros(len(data), dtype=torch.long), "graph")
    model = gnnops.models.create(name, data, hidden=width, layers=4).to(settings.device)
    batch = model.prepare_batch(data.whole.to(settings.device))
    run = trainer(model, lambda: [batch], dtype=settings.dtype)
    return Contest(run, {}, flops=product_flops(model, batch))
