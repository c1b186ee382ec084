"""Which of PyG's aggregations the kernels have."""

from typing import Any

from torch import nn

from gnnops._compat import is_hooked
from gnnops.ops.statistics import STATISTICS

BASIC = (["sum"], ["mean"], ["max"], ["min"])
_CLASSES = {f"{name.title()}Aggregation": name for name in STATISTICS}


def stock_name(module: nn.Module) -> str:
    """The name of the class of `module`, if that is PyG's and nothing is attached to it."""
    kind = type(module)
    is_stock = kind.__module__.startswith("torch_geometric.") and not is_hooked(module)
    return kind.__name__ if is_stock else ""


def reductions(aggr: Any) -> list[str]:
    """The reductions that `aggr` concatenates, or none if `multi_aggregate` cannot stand for it.

    `aggr` is a name, one of PyG's `Aggregation`s, or a list of names.
    """
    if type(aggr).__name__ == "MultiAggregation" and stock_name(aggr):
        fused: Any = aggr.fused_aggr
        if aggr.mode != "cat" or fused is None or is_hooked(fused) or fused.semi_grad:
            return []
        aggr = list(aggr.aggrs)
    if not isinstance(aggr, (list, tuple)):
        name = _reduction(aggr)
        return [name] if name else []
    names = [_reduction(one) for one in aggr]
    return [] if "" in names or len(set(names)) < len(names) else names


def _reduction(aggr: Any) -> str:
    if isinstance(aggr, str):
        return "sum" if aggr == "add" else aggr if aggr in STATISTICS else ""
    name = _CLASSES.get(stock_name(aggr), "") if isinstance(aggr, nn.Module) else ""
    if name == "std":
        return name if _reduction(aggr.var_aggr) else ""
    return "" if name == "var" and aggr.semi_grad else name


def layer_reductions(layer: Any) -> list[str]:
    """`reductions` for a layer, PyG's or ours. As in PyG, `aggr_module` comes before `aggr`."""
    module = layer.aggr_module
    return reductions(layer.aggr if module is None else module)
