"""turbo-gnn's and cuDNN's GNN ops, at their default settings, where they are installed.

Each is imported and given its graph at its first call, so that one which cannot run here fails as
a peer, and not as the case.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from gnnops import Graph

Layer = Callable[[Tensor], Tensor]
_MODULES = {"turbo-gnn": "turbo_gnn", "cuDNN": "cudnn.gnn"}


def _peers(index: Tensor, nodes: int, forms: dict[str, Callable[..., Tensor]]) -> dict[str, Layer]:
    """Makes x → form(library, graph, x) of each form whose library is there."""

    @cache
    def prepared(name: str) -> tuple[Any, Any]:
        library = import_module(_MODULES[name])
        if name == "cuDNN":
            return library, library.CscGraph(*Graph(index, nodes).plan[:2], nodes)
        build = library.AdjacencyForwardBackwardWithNodeBuckets.from_edge_list
        return library, build(index, nodes, index_dtype=torch.int32)

    return {
        name: lambda x, name=name: forms[name](*prepared(name), x)
        for name in forms
        if index.is_cuda and find_spec(_MODULES[name].partition(".")[0])
    }


def reductions(index: Tensor, nodes: int, reduce: str) -> dict[str, Layer]:
    """turbo-gnn's sums are cuSPARSE's, which is a peer already."""
    forms = {"cuDNN": lambda gnn, graph, x: gnn.agg_simple(graph, node_features=x, aggr=reduce)}
    if reduce in ("max", "min"):
        forms["turbo-gnn"] = lambda gnn, graph, x: gnn.reduction_aggr(graph, x, reduce=reduce)
    return _peers(index, nodes, forms)


def attention(layer: Any, index: Tensor, nodes: int) -> dict[str, Layer]:
    """PyG's `layer` with its message passing replaced. `index` has any self loops already."""
    heads, shape = layer.heads, (nodes, layer.heads, layer.out_channels)

    def cudnn_gat(gnn: Any, graph: Any, x: Tensor) -> Tensor:
        weights = torch.cat([layer.att_src, layer.att_dst]).flatten()
        return gnn.mha_gat(graph, layer.lin(x), weights, num_heads=heads) + layer.bias

    def cudnn_gatv2(gnn: Any, graph: Any, x: Tensor) -> Tensor:
        sides = layer.lin_l(x), layer.lin_r(x)
        return gnn.mha_gat_v2(graph, sides, layer.att.flatten(), num_heads=heads) + layer.bias

    def turbo_gatv2(gnn: Any, graph: Any, x: Tensor) -> Tensor:
        targets, sources = layer.lin_r(x).view(shape), layer.lin_l(x).view(shape)
        return gnn.gatv2_aggr(graph, targets, sources, layer.att[0]).flatten(1) + layer.bias

    def cudnn_dot(gnn: Any, graph: Any, x: Tensor) -> Tensor:
        maps = layer.lin_key(x), layer.lin_query(x), layer.lin_value(x)
        return gnn.mha_simple(graph, *maps, num_heads=heads) + layer.lin_skip(x)

    def turbo_dot(gnn: Any, graph: Any, x: Tensor) -> Tensor:
        # Its Q is read at the source and its K at the target.
        maps = (lin(x).view(shape) for lin in (layer.lin_key, layer.lin_query, layer.lin_value))
        out = gnn.graph_transformer_aggr(graph, x, *maps, layer.out_channels**-0.5)
        return out.flatten(1) + layer.lin_skip(x)

    forms = {
        "GATConv": {"cuDNN": cudnn_gat},
        "GATv2Conv": {"cuDNN": cudnn_gatv2, "turbo-gnn": turbo_gatv2},
        "TransformerConv": {"cuDNN": cudnn_dot, "turbo-gnn": turbo_dot},
    }
    return _peers(index, nodes, forms[type(layer).__name__])
