"""Attention over each node's incoming edges: scores, softmax, dropout and sum in one pass."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnops._library import define, define_differentiable
from gnnops.ops._dtypes import accumulator, as_weight, autocast_all
from gnnops.ops._optional import fake_gradients, in_place_of
from gnnops.ops.aggregate import reduce_over
from gnnops.plans.graph import PLAN_SCHEMA, Graph, Plan, as_graph, plan_own_index


class Attended(NamedTuple):
    """What `return_weights=True` gives. Each message was multiplied by `weights * kept`."""

    out: Tensor
    weights: Tensor  # [E, heads]: the softmax, with a gradient
    kept: Tensor  # [E, heads]: 0 where dropout struck, and 1 / (1 - dropout) elsewhere


def dot_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    graph: Graph | Tensor,
    *,
    edge_attr: Tensor | None = None,
    self_loops: bool = False,
    dropout: float = 0.0,
    return_weights: bool = False,
) -> Any:
    """Scaled dot-product attention along edges (Shi et al., 2021). For each head:

        score[e] = <query[v], key[u] + edge_attr[e]> / √channels
        out[v] = Σ over e = (u → v) of dropout(softmax(score)[e]) * (value[u] + edge_attr[e])

    Args:
        query: [targets, heads, channels].
        key, value: [sources, heads, channels].
        graph: a `Graph`, or a plain `edge_index`, which is then planned on every call.
        edge_attr: [E, heads, channels], in the caller's edge order.
        self_loops: gives each node v below min(sources, targets) the edge v → v, numbered E + v,
            in place of the self loops that it has. Edge tensors then have rows for these too.
        dropout: the chance of dropping an edge from a head. `torch.manual_seed` fixes the mask.
        return_weights: return an `Attended`.

    Returns:
        [targets, heads, channels]. No edges give 0. There are no second derivatives.
    """
    key, query, value, edge_attr = autocast_all(key, query, value, edge_attr)
    tensors = key, query, value, None, None, edge_attr
    return _attend(tensors, graph, self_loops, 0.0, dropout, return_weights)


def gat_attention(
    query: Tensor,
    key: Tensor,
    query_weight: Tensor,
    key_weight: Tensor,
    graph: Graph | Tensor,
    *,
    edge_score: Tensor | None = None,
    negative_slope: float = 0.2,
    self_loops: bool = False,
    dropout: float = 0.0,
    return_weights: bool = False,
) -> Any:
    """GAT's attention (Veličković et al., 2018), otherwise as `dot_attention`. For each head:

        score[e] = leaky_relu(<query_weight, query[v]> + <key_weight, key[u]> + edge_score[e])
        out[v] = Σ over e = (u → v) of dropout(softmax(score)[e]) * key[u]

    The weights are [heads, channels], and `edge_score` is [E, heads].
    """
    key, query = autocast_all(key, query)
    if edge_score is not None:
        edge_score = as_weight(edge_score, key)
    graph = as_graph(graph, (key.size(0), query.size(0)))
    same = query is key and graph.num_sources == graph.num_nodes  # then one pass has both gradients
    weights = as_weight(key_weight, key), as_weight(query_weight, key)
    tensors = key, None if same else query, None, *weights, edge_score
    return _attend(tensors, graph, self_loops, negative_slope, dropout, return_weights)


def gatv2_attention(
    query: Tensor,
    key: Tensor,
    weight: Tensor,
    graph: Graph | Tensor,
    *,
    edge_attr: Tensor | None = None,
    negative_slope: float = 0.2,
    self_loops: bool = False,
    dropout: float = 0.0,
    return_weights: bool = False,
) -> Any:
    """GATv2's attention (Brody et al., 2022), otherwise as `dot_attention`. For each head:

        score[e] = <weight, leaky_relu(query[v] + key[u] + edge_attr[e])>
        out[v] = Σ over e = (u → v) of dropout(softmax(score)[e]) * key[u]

    `weight` is [heads, channels].
    """
    key, query, edge_attr = autocast_all(key, query, edge_attr)
    tensors = key, query, None, as_weight(weight, key), None, edge_attr
    return _attend(tensors, graph, self_loops, negative_slope, dropout, return_weights)


def _attend(
    tensors: tuple[Any, ...],
    graph: Graph | Tensor,
    self_loops: bool,
    slope: float,
    dropout: float,
    return_weights: bool,
) -> Tensor | Attended:
    key, query = tensors[:2]
    plan = as_graph(graph, (key.size(0), (key if query is None else query).size(0))).plan
    seed = torch.randint(2**62, (1,), device=key.device) if dropout > 0 else None
    arguments = *tensors, seed, *plan, self_loops, slope, dropout
    out = _attention(*arguments)[0]
    if not return_weights:
        return out
    scores, kept = _attention_scores(*arguments)
    return Attended(out, _softmax(scores, plan, self_loops).to(out.dtype), kept.to(out.dtype))


def _softmax(scores: Tensor, plan: Plan, self_loops: bool) -> Tensor:
    """Over the edges of each target. Rows past the plan's edges are the added self loops."""
    loops = scores.size(0) - plan.in_edges.size(0)
    added = torch.arange(loops, dtype=torch.int32, device=scores.device)
    targets = torch.cat([plan.transposed().sources(), added])
    groups = plan_own_index(targets, plan.in_offsets.size(0) - 1)

    def of_group(values: Tensor, reduce: str) -> Tensor:
        return reduce_over(reduce_over(values, groups, reduce), groups.transposed())

    shares = (scores - of_group(scores.detach(), "max")).exp()
    weights = shares / of_group(shares, "sum")
    if not self_loops:
        return weights
    # A replaced loop has no weight, even in a row that is NaN.
    replaced = torch.cat([plan.sources(), added - 1]) == targets
    return weights.masked_fill(replaced[:, None], 0)


def _fake_attention(key: Tensor, query: Tensor | None, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    query, wide = key if query is None else query, accumulator(key.dtype)
    return (
        query.new_empty(query.shape),
        query.new_empty(0 if wide == key.dtype else query.shape, dtype=wide),
        query.new_empty(query.size(0), 2, query.size(1), dtype=wide),
    )


def _fake_scores(key: Tensor, query: Tensor | None, *args: Any) -> tuple[Tensor, Tensor]:
    loops = torch.sym_min(key.size(0), (key if query is None else query).size(0)) if args[-3] else 0
    shape, dtype = (Plan(*args[5:11]).in_edges.size(0) + loops, key.size(1)), accumulator(key.dtype)
    return key.new_empty(shape, dtype=dtype), key.new_empty(shape, dtype=dtype)


def _save_attention(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    out, unrounded, normaliser = output
    _save(ctx, inputs, out if out.dtype == unrounded.dtype else unrounded, normaliser)


def _save(ctx: Any, inputs: tuple[Any, ...], *results: Tensor | None) -> None:
    ctx.save_for_backward(*results, *inputs[:6])
    ctx.rest = inputs[6:]


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():
        raise RuntimeError("gnnops's attention has no second derivatives (create_graph=True)")
    saved, for_attr = ctx.saved_tensors, ctx.needs_input_grad[5]
    grads = _attention_backward(grad, *saved, *ctx.rest, for_attr)
    return in_place_of(saved[2 : 7 + for_attr], grads)


_PARAMETERS = (
    "Tensor key, Tensor? query, Tensor? value, Tensor? key_weight, Tensor? query_weight, "
    f"Tensor? edge_attr, Tensor? seed, {PLAN_SCHEMA}, bool self_loops, float slope, float dropout"
)

_attention = define_differentiable(
    f"attention({_PARAMETERS}) -> (Tensor, Tensor, Tensor)",
    _fake_attention,
    _save_attention,
    _gradients,
)
_attention_scores = define_differentiable(
    f"attention_scores({_PARAMETERS}) -> (Tensor, Tensor)",
    _fake_scores,
    lambda ctx, inputs, output: _save(ctx, inputs, None, None),
    _gradients,
)
_attention_backward = define(
    f"attention_backward(Tensor grad, Tensor? out, Tensor? normaliser, {_PARAMETERS}, "
    "bool for_attr) -> Tensor[]",
    lambda *args: fake_gradients(args[3 : 8 + args[-1]]),
)
