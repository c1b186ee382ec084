"""GIN layers whose sums go straight into their first product."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from gnnops.nn.dense import Block, blocks_of, is_plain, run_blocks, run_stack
from gnnops.ops.dense import NeighbourSums
from gnnops.plans.graph import Graph
from gnnops.pyg.layers.gin import GINConv
from gnnops.pyg.watching import is_watched


def _blocks(conv: Any) -> list[Block] | None:
    """The blocks of a `GINConv` around an `MLP`, if nothing else is asked of it."""
    if not is_plain(conv, GINConv) or is_watched(conv) or conv.aggr_module is not None:
        return None
    usual = (conv.aggr, conv.flow, conv.node_dim) == ("add", "source_to_target", -2)
    return blocks_of(conv.nn) if usual else None


def convolve(conv: Any, x: Tensor, graph: Graph, *edges: Tensor) -> Tensor:
    """conv(x, graph, *edges). A `GINConv` around an `MLP` stores no sums."""
    if edges or not (blocks := _blocks(conv)):
        return conv(x, graph, *edges)
    out = run_stack(blocks, x, graph, [conv.eps])
    return run_blocks(blocks, x, through=NeighbourSums(graph, conv.eps)) if out is None else out


def convolve_all(convs: Iterable[nn.Module], x: Tensor, graph: Graph) -> Tensor | None:
    """All the layers in one call, or None where that is not possible."""
    blocks: list[Block] = []
    owns: list[Any] = []
    for conv in convs:
        layer = _blocks(conv)
        if not layer or len(layer) * len(owns) != len(blocks):
            return None
        blocks += layer
        owns.append(conv.eps)
    return run_stack(blocks, x, graph, owns)
