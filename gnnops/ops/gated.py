"""The gated sum of GatedGCN."""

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


def gated_sum(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    graph: Graph | Tensor,
    *,
    edge_key: Tensor | None = None,
    edge_value: Tensor | None = None,
) -> Tensor:
    """Sums messages through a gate on each channel (Bresson and Laurent, 2017), storing neither.

        out[v] = Σ over e = (u → v) of
                 sigmoid(query[v] + key[u] + edge_key[e]) * (value[u] + edge_value[e])

    `query` is [targets, ...], `key` and `value` are [sources, ...], and the edge tensors [E, ...].
    """
    plan = as_graph(graph, (value.size(0), query.size(0))).plan
    return _gated_sum(*autocast_all(value, key, query, edge_value, edge_key), *plan)[0]


def _formula(
    plan: Plan,
    value: Tensor,
    key: Tensor,
    query: Tensor,
    edge_value: Tensor | None,
    edge_key: Tensor | None,
) -> Tensor:
    gate, content = at_targets(query, plan) + at_sources(key, plan), at_sources(value, plan)
    gate = gate if edge_key is None else gate + edge_key
    content = content if edge_value is None else content + edge_value
    return reduce_over(gate.sigmoid() * content, by_target(plan))


def _fake(value: Tensor, key: Tensor, query: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    slope = query.new_empty(query.shape, dtype=accumulator(query.dtype))
    return query.new_empty(query.shape), slope


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1], *inputs[:5])
    ctx.plan = inputs[5:]


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    slope, *inputs = ctx.saved_tensors
    if torch.is_grad_enabled():
        formula = partial(_formula, Plan(*ctx.plan))
        return replay_gradients(formula, inputs, ctx.needs_input_grad, grad)
    return in_place_of(inputs, _gated_sum_backward(grad, slope, *inputs, *ctx.plan))


_PARAMETERS = (
    f"Tensor value, Tensor key, Tensor query, Tensor? edge_value, Tensor? edge_key, {PLAN_SCHEMA}"
)

_gated_sum = define_differentiable(
    f"gated_sum({_PARAMETERS}) -> (Tensor, Tensor)", _fake, _save, _gradients
)
_gated_sum_backward = define(
    f"gated_sum_backward(Tensor grad, Tensor slope, {_PARAMETERS}) -> Tensor[]",
    lambda *args: fake_gradients(args[2:7]),
)
