"""The gated sum of GatedGCN."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from gnnops._derivatives import Differentiable
from gnnops._library import define_named
from gnnops._schema import Arguments
from gnnops.ops._dtypes import accumulator, autocast_all
from gnnops.ops._edges import at_sources, at_targets
from gnnops.ops._optional import fake_gradients, of_given
from gnnops.ops.aggregate import by_target, reduce_over
from gnnops.plans.graph import Graph, as_graph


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
    value, key, query, edge_value, edge_key = autocast_all(value, key, query, edge_value, edge_key)
    return _gated_sum(
        value=value, key=key, query=query, edge_value=edge_value, edge_key=edge_key, plan=plan
    )[0]


def _formula(a: Arguments) -> Tensor:
    gate = at_targets(a.query, a.plan) + at_sources(a.key, a.plan)
    content = at_sources(a.value, a.plan)
    gate = gate if a.edge_key is None else gate + a.edge_key
    content = content if a.edge_value is None else content + a.edge_value
    return reduce_over(gate.sigmoid() * content, by_target(a.plan))


def _fake(a: Arguments) -> tuple[Tensor, Tensor]:
    slope = a.query.new_empty(a.query.shape, dtype=accumulator(a.query.dtype))
    return a.query.new_empty(a.query.shape), slope


_INPUTS = ("value", "key", "query", "edge_value", "edge_key")
_PARAMETERS = (
    "Tensor value, Tensor key, Tensor query, Tensor? edge_value, Tensor? edge_key, Plan plan"
)

_gated_sum = Differentiable(
    f"gated_sum({_PARAMETERS}) -> (Tensor, Tensor)",
    _fake,
    inputs=_INPUTS,
    keep=lambda a, output: {**{name: vars(a)[name] for name in _INPUTS}, "slope": output[1]},
    gradients=lambda a, grad: of_given(a, _INPUTS, _backward(a, grad=grad)),
    formula=_formula,
    channels=_INPUTS,
)
_backward: Callable[..., Any] = define_named(
    f"gated_sum_backward(Tensor grad, Tensor slope, {_PARAMETERS}) -> Tensor[]",
    lambda a: fake_gradients(a, _INPUTS),
)
