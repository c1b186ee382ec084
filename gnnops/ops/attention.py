"""Attention over each node's incoming edges: scores, softmax, dropout and sum in one pass."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnops._derivatives import Differentiable, Tensors
from gnnops._library import define_named
from gnnops._schema import Arguments
from gnnops.ops._dtypes import accumulator, as_weight, autocast_all
from gnnops.ops._optional import fake_gradients, of_given
from gnnops.ops.aggregate import gather, reduce_over
from gnnops.plans.graph import Graph, Plan, as_graph, plan_own_index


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
        [targets, heads, channels]. No edges give 0.
    """
    key, query, value, edge_attr = autocast_all(key, query, value, edge_attr)
    tensors = {"key": key, "query": query, "value": value, "edge_attr": edge_attr}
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
    tensors = {
        "key": key,
        "query": None if same else query,
        "key_weight": as_weight(key_weight, key),
        "query_weight": as_weight(query_weight, key),
        "edge_attr": edge_score,
    }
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
    weight = as_weight(weight, key)
    tensors = {"key": key, "query": query, "key_weight": weight, "edge_attr": edge_attr}
    return _attend(tensors, graph, self_loops, negative_slope, dropout, return_weights)


def _attend(
    tensors: dict[str, Any],
    graph: Graph | Tensor,
    self_loops: bool,
    slope: float,
    dropout: float,
    return_weights: bool,
) -> Tensor | Attended:
    key, query = tensors["key"], tensors["query"]
    arguments: dict[str, Any] = {
        **{name: tensors.get(name) for name in _INPUTS},
        "plan": as_graph(graph, (key.size(0), (key if query is None else query).size(0))).plan,
        "seed": torch.randint(2**62, (1,), device=key.device) if dropout > 0 else None,
        "self_loops": self_loops,
        "slope": slope,
        "dropout": dropout,
    }
    out = _attention.call(arguments.copy())[0]
    if not return_weights:
        return out
    scores, kept = _attention_scores(**arguments)
    weights = _Edges(arguments["plan"], self_loops).softmax(scores)
    return Attended(out, weights.to(out.dtype), kept.to(out.dtype))


def _loops(plan: Plan, self_loops: bool) -> int:
    return torch.sym_min(plan.num_sources, plan.num_targets) if self_loops else 0


class _Edges:
    """A row for each of a plan's edges, and after them for each added self loop."""

    def __init__(self, plan: Plan, self_loops: bool) -> None:
        device = plan.in_edges.device
        added = torch.arange(_loops(plan, self_loops), dtype=torch.int32, device=device)
        targets = torch.cat([plan.transposed().sources(), added])
        self.sources = torch.cat([plan.sources(), added])
        self.groups = plan_own_index(targets, plan.num_targets)
        self.replaced = None
        if self_loops:
            self.replaced = (torch.cat([plan.sources(), added - 1]) == targets)[:, None]

    def at_targets(self, x: Tensor) -> Tensor:
        return reduce_over(x, self.groups.transposed())

    def without_replaced(self, x: Tensor, fill: float) -> Tensor:
        return x if self.replaced is None else x.masked_fill(self.replaced, fill)

    def softmax(self, scores: Tensor) -> Tensor:
        """Over the edges of each target. A replaced loop has no weight, even in a row of NaN."""
        shares = (scores - self.at_targets(reduce_over(scores.detach(), self.groups, "max"))).exp()
        return self.without_replaced(shares / self.at_targets(reduce_over(shares, self.groups)), 0)


def _scores_and_messages(a: Arguments, edges: _Edges) -> tuple[Tensor, Tensor]:
    wide = accumulator(a.key.dtype)
    key, attr = gather(a.key.to(wide), edges.sources), 0 if a.edge_attr is None else a.edge_attr
    query, messages = edges.at_targets((a.key if a.query is None else a.query).to(wide)), key
    if a.value is not None:
        scores = (query * (key + attr)).sum(2) / max(key.size(2), 1) ** 0.5
        messages = gather(a.value.to(wide), edges.sources) + attr
    elif a.query_weight is not None:
        scores = F.leaky_relu((key * a.key_weight + query * a.query_weight).sum(2) + attr, a.slope)
    else:
        scores = (F.leaky_relu(key + attr + query, a.slope) * a.key_weight).sum(2)
    return edges.without_replaced(scores, -torch.inf), messages


def _formula(a: Arguments) -> Tensor:
    edges = _Edges(a.plan, a.self_loops)
    scores, messages = _scores_and_messages(a, edges)
    weights = edges.softmax(scores)
    if a.seed is not None:
        constant = {name: vars(a)[name].detach() for name in _INPUTS if vars(a)[name] is not None}
        weights = weights * _attention_scores(**vars(a) | constant)[1]
    return reduce_over(weights[..., None] * messages, edges.groups).to(a.key.dtype)


def _fake(a: Arguments) -> tuple[Tensor, Tensor, Tensor]:
    query, wide = a.key if a.query is None else a.query, accumulator(a.key.dtype)
    return (
        query.new_empty(query.shape),
        query.new_empty(0 if wide == query.dtype else query.shape, dtype=wide),
        query.new_empty(query.size(0), 2, query.size(1), dtype=wide),
    )


def _fake_scores(a: Arguments) -> tuple[Tensor, Tensor]:
    shape = a.plan.num_edges + _loops(a.plan, a.self_loops), a.key.size(1)
    scores = a.key.new_empty(shape, dtype=accumulator(a.key.dtype))
    return scores, torch.empty_like(scores)


def _keep(a: Arguments, out: Tensor | None, normaliser: Tensor | None) -> Tensors:
    return {**{name: vars(a)[name] for name in _INPUTS}, "out": out, "normaliser": normaliser}


def _keep_output(a: Arguments, output: tuple[Tensor, ...]) -> Tensors:
    out, unrounded, normaliser = output
    return _keep(a, out if out.dtype == unrounded.dtype else unrounded, normaliser)


def _gradients(a: Arguments, grad: Tensor) -> Tensors:
    for_attr = "edge_attr" in a.needed
    grads = _backward(a, grad=grad, for_attr=for_attr)
    return of_given(a, _INPUTS if for_attr else _NODE_INPUTS, grads)


_NODE_INPUTS = ("key", "query", "value", "key_weight", "query_weight")
_INPUTS = (*_NODE_INPUTS, "edge_attr")
_PARAMETERS = (
    "Tensor key, Tensor? query, Tensor? value, Tensor? key_weight, Tensor? query_weight, "
    "Tensor? edge_attr, Tensor? seed, Plan plan, bool self_loops, float slope, float dropout"
)

_attention = Differentiable(
    f"attention({_PARAMETERS}) -> (Tensor, Tensor, Tensor)",
    _fake,
    inputs=_INPUTS,
    keep=_keep_output,
    gradients=_gradients,
    formula=_formula,
)
_attention_scores = Differentiable(
    f"attention_scores({_PARAMETERS}) -> (Tensor, Tensor)",
    _fake_scores,
    inputs=_INPUTS,
    keep=lambda a, _: _keep(a, None, None),
    gradients=_gradients,
    formula=lambda a: _scores_and_messages(a, _Edges(a.plan, a.self_loops))[0],
)
_backward = define_named(
    f"attention_backward(Tensor grad, Tensor? out, Tensor? normaliser, {_PARAMETERS}, "
    "bool for_attr) -> Tensor[]",
    lambda a: fake_gradients(a, _INPUTS if a.for_attr else _NODE_INPUTS),
)
