"""Several reductions of the same messages in one pass, as PNA needs."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gnnops._derivatives import Differentiable, Tensors
from gnnops._library import define_named
from gnnops._schema import Arguments
from gnnops.ops._dtypes import accumulator, autocast_all
from gnnops.ops._edges import at_sources, at_targets
from gnnops.ops._optional import fake_gradients, of_given
from gnnops.ops.aggregate import by_target, reduce_over
from gnnops.plans.graph import Graph, as_graph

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
    x, edge_attr, shift = autocast_all(x, edge_attr, shift)
    code = encode(reduces)
    return _multi_aggregate(x=x, edge_attr=edge_attr, shift=shift, plan=plan, reduces=code)[0]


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


def _formula(a: Arguments) -> Tensor:
    x, plan = a.x, a.plan
    # Widened first, so that half types tie and cancel as they do in the kernel.
    wide, groups = accumulator(x.dtype), by_target(plan)
    messages = at_sources(x.to(wide), plan)
    if a.edge_attr is not None:
        messages = messages + a.edge_attr
    if a.shift is not None:
        messages = messages + at_targets(a.shift.to(wide), plan)
    centred = messages - at_targets(reduce_over(messages, groups, "mean"), plan)
    variance = reduce_over(centred.square(), groups, "mean")
    deviation = variance.clamp(min=_LEAST_VARIANCE).sqrt() * (variance > _LEAST_VARIANCE)
    spreads = {"var": variance, "std": deviation}
    results = [
        spreads[name] if name in spreads else reduce_over(messages, groups, name)
        for name in _decode(a.reduces)
    ]
    return torch.stack(results, 1).to(x.dtype)


def _fake(a: Arguments) -> tuple[Tensor, Tensor, Tensor]:
    x, targets = a.x, a.plan.num_targets
    return (
        x.new_empty(targets, len(_decode(a.reduces)), *x.shape[1:]),
        x.new_empty(targets, 2, *x.shape[1:], dtype=accumulator(x.dtype)),
        x.new_empty(targets, 2, *x.shape[1:], dtype=torch.int32),
    )


def _keep(a: Arguments, output: tuple[Tensor, ...]) -> Tensors:
    _, moments, winners = output
    return {**{name: vars(a)[name] for name in _INPUTS}, "moments": moments, "winners": winners}


_INPUTS = ("x", "edge_attr", "shift")
_PARAMETERS = "Tensor x, Tensor? edge_attr, Tensor? shift, Plan plan, int reduces"

_multi_aggregate = Differentiable(
    f"multi_aggregate({_PARAMETERS}) -> (Tensor, Tensor, Tensor)",
    _fake,
    inputs=_INPUTS,
    keep=_keep,
    gradients=lambda a, grad: of_given(a, _INPUTS, _backward(a, grad=grad)),
    formula=_formula,
    channels=_INPUTS,
)
_backward: Callable[..., Any] = define_named(
    f"multi_aggregate_backward(Tensor grad, Tensor moments, Tensor winners, {_PARAMETERS}) "
    "-> Tensor[]",
    lambda a: fake_gradients(a, _INPUTS),
)
