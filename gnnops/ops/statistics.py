"""Several reductions of the same messages in one pass, as PNA needs."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gnnops._library import define, define_differentiable
from gnnops.ops._dtypes import accumulator, autocast_all
from gnnops.ops._edges import at_sources, at_targets, by_target
from gnnops.ops._optional import fake_gradients, in_place_of
from gnnops.ops._replay import replay_gradients
from gnnops.ops.aggregate import reduce_over
from gnnops.plans.graph import PLAN_SCHEMA, Graph, Plan, as_graph

STATISTICS = ("sum", "mean", "max", "min", "var", "std")  # `Places` in csrc/statistics
_LEAST_VARIANCE = 1e-5


def multi_aggregate(
    x: Tensor,
    graph: Graph | Tensor,
    reduces: Sequence[str] = ("mean", "min", "max", "std"),
    *,
    edge_attr: Tensor | None = None,
    shift: Tensor | None = None,
) -> Tensor:
    """out[v, i] = reduces[i] over e = (u → v) of x[u] + edge_attr[e] + shift[v].

    Args:
        x: [sources, ...].
        graph: a `Graph`, or a plain `edge_index`, which is then planned on every call.
        reduces: any of "sum" (or "add"), "mean", "max", "min", "var" and "std", each once. The
            variance divides by the number of edges. As in PyG, "std" is 0 up to a variance of 1e-5.
        edge_attr: [E, ...], in the caller's edge order.
        shift: [targets, ...].

    Returns:
        [targets, len(reduces), ...]. No edges give 0.
    """
    plan = as_graph(graph, (x.size(0), (x if shift is None else shift).size(0))).plan
    return _multi_aggregate(*autocast_all(x, edge_attr, shift), *plan, encode(reduces))[0]


def encode(reduces: Sequence[str], argument: str = "reduces") -> int:
    """An octal digit for each reduction, the first lowest."""
    code = 0
    seen: list[str] = []
    for name in reduces:
        name = "sum" if name == "add" else name
        if name not in STATISTICS or name in seen:
            code = 0
            break
        code += (STATISTICS.index(name) + 1) * 8 ** len(seen)
        seen.append(name)
    if not code:
        raise ValueError(f"{argument} must list some of {STATISTICS}, each once, not {reduces!r}")
    return code


def _decode(code: int) -> list[str]:
    return [STATISTICS[int(digit) - 1] for digit in reversed(f"{int(code):o}")]


def _formula(
    plan: Plan, code: int, x: Tensor, edge_attr: Tensor | None, shift: Tensor | None
) -> Tensor:
    # Widened first, so that half types tie and cancel as they do in the kernel.
    wide, groups = accumulator(x.dtype), by_target(plan)
    messages = at_sources(x.to(wide), plan)
    if edge_attr is not None:
        messages = messages + edge_attr
    if shift is not None:
        messages = messages + at_targets(shift.to(wide), plan)
    centred = messages - at_targets(reduce_over(messages, groups, "mean"), plan)
    variance = reduce_over(centred.square(), groups, "mean")
    deviation = variance.clamp(min=_LEAST_VARIANCE).sqrt() * (variance > _LEAST_VARIANCE)
    spreads = {"var": variance, "std": deviation}
    results = [
        spreads[name] if name in spreads else reduce_over(messages, groups, name)
        for name in _decode(code)
    ]
    return torch.stack(results, 1).to(x.dtype)


def _fake(x: Tensor, *args: Any) -> tuple[Tensor, Tensor, Tensor]:
    targets, rest = Plan(*args[2:8]).in_offsets.size(0) - 1, x.shape[1:]
    return (
        x.new_empty(targets, len(_decode(args[8])), *rest),
        x.new_empty(targets, 2, *rest, dtype=accumulator(x.dtype)),
        x.new_empty(targets, 2, *rest, dtype=torch.int32),
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*output[1:], *inputs[:3])
    ctx.plan, ctx.code = inputs[3:9], inputs[9]


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    saved = ctx.saved_tensors
    if torch.is_grad_enabled():
        formula = partial(_formula, Plan(*ctx.plan), ctx.code)
        return replay_gradients(formula, saved[2:], ctx.needs_input_grad, grad)
    return in_place_of(saved[2:], _multi_aggregate_backward(grad, *saved, *ctx.plan, ctx.code))


_PARAMETERS = f"Tensor x, Tensor? edge_attr, Tensor? shift, {PLAN_SCHEMA}, int reduces"

_multi_aggregate = define_differentiable(
    f"multi_aggregate({_PARAMETERS}) -> (Tensor, Tensor, Tensor)", _fake, _save, _gradients
)
_multi_aggregate_backward = define(
    f"multi_aggregate_backward(Tensor grad, Tensor moments, Tensor winners, {_PARAMETERS}) "
    "-> Tensor[]",
    lambda *args: fake_gradients(args[3:6]),
)
