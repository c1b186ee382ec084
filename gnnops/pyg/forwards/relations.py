"""The `forward` of PyG's `RGCNConv`, with one plan for the edges of all relations."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnops.ops.aggregate import aggregate, reduce_over
from gnnops.ops.linear import linear
from gnnops.plans.graph import Graph, Plan, plan_index
from gnnops.pyg.aggregations import layer_reductions
from gnnops.pyg.edges import once
from gnnops.pyg.fusion.stand_ins import is_features, is_index
from gnnops.pyg.layers.base import plus

_FULL = 0.5  # from this share of the pairs on, one wide product beats a product for each relation


class Relations(NamedTuple):
    """The edges, led into one slot for each pair of a target and a relation."""

    slots: Graph
    # If only the pairs that have edges get slots: how many each relation has, and their targets.
    sizes: list[int] | None = None
    targets: Plan | None = None


def _planned(index: Tensor, kind: Tensor, counts: tuple[int, int], kinds: int) -> Relations | None:
    """None if a number is out of range, which PyG then passes over or refuses."""
    (sources, targets), (source, target), kind = counts, index.long(), kind.long()
    low, high, first, last = torch.stack([*kind.aminmax(), *target.aminmax()]).tolist()
    if min(low, first) < 0 or high >= kinds or last >= targets:
        return None
    pair = torch.add(target, kind, alpha=targets)
    seen = torch.zeros(kinds, targets, dtype=torch.bool, device=index.device)
    sizes = seen.view(-1).index_fill_(0, pair, True).view_as(seen).sum(1).tolist()
    if sum(sizes) >= _FULL * seen.numel():
        slot = torch.add(kind, target, alpha=kinds)
        return Relations(Graph(torch.stack([source, slot]), (sources, seen.numel())))
    slot = seen.view(-1).cumsum(0).sub_(1).index_select(0, pair)
    slots = Graph(torch.stack([source, slot]), (sources, sum(sizes)))
    return Relations(slots, sizes, plan_index(seen.nonzero()[:, 1], targets))


def _weights(layer: Any) -> Tensor:
    """[relations, inputs, outputs], or [relations, blocks, inputs, outputs]."""
    weight = layer.weight
    if layer.num_bases is None:
        return weight
    return (layer.comp @ weight.flatten(1)).unflatten(1, weight.shape[1:])


def _product(x: Tensor, weight: Tensor) -> Tensor:
    """`weight` is [outputs, inputs], or that for each block."""
    if weight.dim() == 2:
        return linear(x, weight)
    return torch.einsum("nbi,boi->nbo", x.unflatten(1, weight.shape[::2]), weight).flatten(1)


def rgcn(layer: Any, x: Any, edge_index: Any, edge_type: Any = None) -> Tensor | None:
    """h'_v = W h_v + Σ_r W_r aggr_u h_u + b (Schlichtkrull et al., 2018). None leaves it to PyG."""
    return _relational(layer, x, edge_index, edge_type, layer_reductions(layer)[0])


def fast_rgcn(layer: Any, x: Any, edge_index: Any, edge_type: Any = None) -> Tensor | None:
    """The same for `FastRGCNConv`, which reads `aggr`, and only sums or averages."""
    usual = layer.aggr in ("add", "sum", "mean")
    return _relational(layer, x, edge_index, edge_type, layer.aggr) if usual else None


def _is_usual(x: Any) -> bool:
    return is_features(x) and x.dim() == 2 and x.numel() > 0 and x.element_size() >= 4


def _relational(layer: Any, x: Any, edge_index: Any, edge_type: Any, how: str) -> Tensor | None:
    source, target = x if isinstance(x, tuple) else (x, x)
    if not (_is_usual(source) and _is_usual(target) and is_index(edge_type, 1)):
        return None
    if not is_index(edge_index, 2) or edge_index.shape != (2, max(len(edge_type), 1)):
        return None
    counts, kinds = (source.size(0), target.size(0)), layer.num_relations
    found = once(
        ("relations", counts, kinds),
        [edge_index, edge_type],
        lambda index, kind: _planned(index, kind, counts, kinds),
    )
    if found is None:
        return None
    reduced, weights = aggregate(source, found.slots, how), _weights(layer)
    if found.sizes is not None and found.targets is not None:
        parts = zip(reduced.split(found.sizes), weights.mT.contiguous(), strict=True)
        out = reduce_over(torch.cat([_product(*part) for part in parts]), found.targets)
    elif weights.dim() == 3:
        out = linear(reduced.view(counts[1], -1), weights.flatten(0, 1).T)
    else:
        blocks = reduced.view(counts[1], *weights.shape[:3])
        out = torch.einsum("nrbi,rbio->nbo", blocks, weights).flatten(1)
    root, bias = layer.root, layer.bias
    return plus(out, bias if root is None else linear(target, root.T, bias))
