"""What the benchmarks of whole models share: plain twins, steps and their products."""

import copy
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import gnnops
from benchmarks.harness import Run

Forward = Callable[[Any], Tensor]


def plain(module: nn.Module) -> nn.Module:
    """A copy of `module` on PyTorch's own linear maps, batch normalisation and ReLU."""
    if isinstance(module, gnnops.nn.BatchNorm):
        norm = nn.BatchNorm1d(module.num_features).to(module.weight)
        norm.load_state_dict(module.state_dict())
        return nn.Sequential(norm, nn.ReLU(inplace=True)) if module.relu else norm
    module = copy.deepcopy(module)
    if isinstance(module, gnnops.nn.Linear):
        module.__class__ = nn.Linear
    if isinstance(module, gnnops.nn.GroupConv):
        module.pattern.value = None  # so that it calls `group_conv`, which a peer replaces
    for name, child in module.named_children():
        setattr(module, name, plain(child))
    return module


def product_flops(model: nn.Module, batch: Any) -> int:
    """The operations of a step's matrix products, as the layers' formulas have them.

    Each product counts three times: forward, and for the gradients of its two factors.
    """
    counts = []

    def count(layer: Any, inputs: tuple[Any, ...], out: Tensor) -> None:
        if isinstance(layer, nn.Linear):
            counts.append(out.numel() * layer.in_features)
        elif isinstance(layer, gnnops.nn.PPGNBlock):
            counts.append(out.size(1) * int(inputs[1].graph.ptr.diff().pow(3).sum()))
        elif isinstance(layer, (gnnops.nn.PathConv, gnnops.nn.GroupConv)):
            entries = int(layer.pattern().by_output[0].ge(0).sum())
            counts.append(len(out) * entries * layer.weight[0].numel())

    with torch.no_grad(), nn.modules.module.register_module_forward_hook(count):
        copy.deepcopy(model)(batch)  # a hook makes every layer run by itself
    return 6 * sum(counts)


def _stepper(
    model: nn.Module, forward: Forward | None, dtype: torch.dtype, capturable: bool = False
) -> Callable[[Any], None]:
    """A step of fused Adam. Half types are autocast's, with the weights in float32."""
    optimizer = torch.optim.Adam(model.parameters(), fused=True, capturable=capturable)
    device = next(model.parameters()).device.type

    def step(batch: Any) -> None:
        optimizer.zero_grad()
        with torch.autocast(device, dtype) if dtype.itemsize == 2 else nullcontext():
            loss = F.cross_entropy((model if forward is None else forward)(batch), batch.y)
        loss.backward()
        optimizer.step()

    return step


def trainer(
    model: nn.Module,
    batches: Callable[[], Iterable[Any]],
    forward: Forward | None = None,
    dtype: torch.dtype = torch.float32,
) -> Run:
    """A run that takes one step on each batch."""
    step = _stepper(model, forward, dtype)

    def run() -> None:
        for batch in batches():
            step(batch)

    return run


def shuffled(items: Sequence[Any]) -> list[Any]:
    return [items[i] for i in torch.randperm(len(items)).tolist()]


def replayer(
    model: nn.Module,
    batches: Sequence[Any],
    forward: Forward | None = None,
    dtype: torch.dtype = torch.float32,
) -> Run:
    """A run that replays a CUDA graph for each batch, in a new order. The CPU just takes the steps.

    A graph's shapes are fixed, and padding would change batch normalisation, so each batch has its
    own. They share their memory, as a step leaves nothing in it. The first run captures them,
    after one step on the first batch that makes the optimiser's state.
    """
    on_gpu = batches[0].y.is_cuda
    step = _stepper(model, forward, dtype, on_gpu)

    @cache
    def steps() -> list[Run]:
        if not on_gpu:
            step(batches[0])
            return [partial(step, batch) for batch in batches]
        stream, pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            step(batches[0])
        graphs = [torch.cuda.CUDAGraph() for _ in batches]
        for graph, batch in zip(graphs, batches, strict=True):
            with torch.cuda.graph(graph, pool, stream):
                step(batch)
        return [graph.replay for graph in graphs]

    def run() -> None:
        for replay in shuffled(steps()):
            replay()

    return run


def patched(run: Run, stand_ins: dict[str, Callable[..., Any]]) -> Run:
    """`run` with the ops at these import paths replaced by a peer's."""
    for path, stand_in in stand_ins.items():
        run = mock.patch(path, stand_in)(run)
    return run
