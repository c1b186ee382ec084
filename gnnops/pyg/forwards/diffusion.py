"""The `forward` of PyG's layers that spread features over a normalised graph.

Their constant factors go into the edges' weights or a small matrix, where PyG makes a pass over
the features for each. A function returns None for a call that it leaves to PyG.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.parametrize import is_parametrized
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from gnnops._compat import can_keep_edges, keep_edges, kept_edges
from gnnops.ops.aggregate import aggregate
from gnnops.ops.gcn import gcn_aggregate
from gnnops.ops.linear import linear
from gnnops.plans.graph import Graph
from gnnops.pyg.edges import as_constant, once, planned
from gnnops.pyg.fusion.stand_ins import is_features, is_index, normalised_once
from gnnops.pyg.layers.base import plus
from gnnops.pyg.layers.linear import is_plain_linear


def _is_usual(x: Any, edge_index: Any, weight: Any) -> bool:
    if not (is_features(x) and x.dim() == 2 and is_index(edge_index, 2)):
        return False
    fits = is_features(weight) and (weight.shape, weight.dtype) == (edge_index.shape[1:], x.dtype)
    return (weight is None or fits) and x.dtype in (torch.float32, torch.float64)


def _normalised(layer: Any, x: Any, edge_index: Any, weight: Any) -> tuple[Graph, Tensor] | None:
    """The graph and the weights of `gcn_norm`, or those that the layer kept."""
    if not (layer.normalize and can_keep_edges(layer) and _is_usual(x, edge_index, weight)):
        return None
    if (found := kept_edges(layer)) is None:
        options = len(x), False, layer.add_self_loops, layer.flow, x.dtype
        found = normalised_once(gcn_norm, True, edge_index, weight, *options)
        if layer.cached:
            keep_edges(layer, found)
    return (planned(found[0], (len(x), len(x))), found[1]) if _is_usual(x, *found) else None


def appnp(layer: Any, x: Any, edge_index: Any, edge_weight: Any = None) -> Tensor | None:
    """K steps of H' = (1 - α) Â H + α X (Gasteiger et al., 2019)."""
    if isinstance(layer.alpha, Tensor):
        return None
    if (found := _normalised(layer, x, edge_index, edge_weight)) is None:
        return None
    graph, weight = found[0], found[1] * (1 - layer.alpha)
    start = layer.alpha * x
    for _ in range(layer.K):
        if layer.dropout > 0 and layer.training:
            weight = F.dropout(weight, layer.dropout)
        x = aggregate(x, graph, edge_weight=weight).add_(start)
    return x


def gcn2(layer: Any, x: Any, x_0: Any, edge_index: Any, edge_weight: Any = None) -> Tensor | None:
    """H' = ((1 - α) Â H + α X) ((1 - β) I + β W) (Chen et al., 2020)."""
    alpha, beta = layer.alpha, layer.beta
    if isinstance(alpha, Tensor) or isinstance(beta, Tensor) or not is_features(x_0):
        return None
    if not is_features(x) or (x_0.shape, x_0.dtype) != (x.shape, x.dtype):
        return None
    if (found := _normalised(layer, x, edge_index, edge_weight)) is None:
        return None

    def mapped(rows: Tensor, weight: Tensor, factor: float = 1) -> Tensor:
        mixed = weight * (beta * factor)
        mixed.diagonal().add_((1 - beta) * factor)
        return linear(rows, mixed.T)

    out = aggregate(x, found[0], edge_weight=found[1] * (1 - alpha))
    if layer.weight2 is None:
        return mapped(out.add_(x_0, alpha=alpha), layer.weight1)
    return mapped(out, layer.weight1).add_(mapped(x_0, layer.weight2, alpha))


def light_gcn(layer: Any, x: Any, edge_index: Any, edge_weight: Any = None) -> Tensor | None:
    """H' = D^-½ A D^-½ H (He et al., 2020)."""
    if edge_weight is not None or not (layer.normalize and _is_usual(x, edge_index, None)):
        return None
    return gcn_aggregate(x, planned(edge_index, (len(x), len(x))), self_loops=False)


def light_gcn_sum(model: Any, edge_index: Any) -> Tensor | None:
    """α Σ_k (D^-½ A D^-½)^k X by Horner's rule, if all layers have the same weight α."""
    alpha, layers = model.alpha, model.num_layers
    if alpha.requires_grad or len(model.convs) != layers or not (alpha == alpha[0]).all():
        return None
    if is_parametrized(model.embedding) or not _is_usual(model.embedding.weight, edge_index, None):
        return None
    x = out = model.embedding.weight * alpha[0]
    graph = planned(edge_index, (len(x), len(x)))
    for _ in range(layers):
        out = gcn_aggregate(out, graph, self_loops=False).add_(x)
    return out


def chebyshev(
    layer: Any,
    x: Any,
    edge_index: Any,
    edge_weight: Any = None,
    batch: Any = None,
    lambda_max: Any = None,
) -> Tensor | None:
    """H' = Σ_k T_k(L) H W_k, with T_k = 2 L T_k-1 - T_k-2 (Defferrard et al., 2016)."""
    lins, nodes = list(layer.lins), x.size(0)
    if not _is_usual(x, edge_index, edge_weight) or not all(map(is_plain_linear, lins)):
        return None
    if isinstance(lambda_max, Tensor) or (edge_weight is not None and edge_weight.requires_grad):
        return None

    def laplacian(index: Tensor, weight: Tensor | None = None) -> tuple[Tensor, Tensor]:
        index, weight = layer.__norm__(index, nodes, weight, *options)
        return as_constant(index), weight

    options = layer.normalization, lambda_max, x.dtype
    given = [edge_index] if edge_weight is None else [edge_index, edge_weight]
    index, weight = once(("laplacian", nodes, options), given, laplacian)
    graph, terms = planned(index, (nodes, nodes)), [x]
    for k in range(1, len(lins)):
        term = aggregate(terms[-1], graph, edge_weight=weight if k == 1 else 2 * weight)
        terms.append(term if k == 1 else term.sub_(terms[-2]))
    out = linear(x, lins[0].weight, lins[0].bias)
    for lin, term in zip(lins[1:], terms[1:], strict=True):
        out = out.add_(linear(term, lin.weight, lin.bias))
    return plus(out, layer.bias)
