"""Pooling by attention onto learned seeds."""

import torch
from torch import Tensor, nn

from gnnops.nn.dense import Linear
from gnnops.ops.attention import dot_attention
from gnnops.plans.graph import Graph, plan_groups


class _Block(nn.Module):
    """What follows attention in a set transformer: two residual steps, each normalised."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix, self.feed = Linear(width, width), Linear(width, width)
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, queries: Tensor, attended: Tensor) -> Tensor:
        x = self.first(queries + self.mix(attended))
        return self.second(x + self.feed(x).relu())


class SeedPool(nn.Module):
    """GMT's readout (Baek et al., 2021): [N, width] → [B, width], with no padding of the batch.

    `seeds` learned queries attend to a graph's nodes, then to each other, and one more pools them.
    """

    def __init__(self, width: int, seeds: int = 8, heads: int = 4) -> None:
        super().__init__()
        if seeds < 1 or heads < 1 or width % heads:
            raise ValueError(f"seeds must be positive and heads must divide width, {width}")
        self.heads = heads
        self.seeds = nn.Parameter(torch.randn(seeds, width))
        self.last_seed = nn.Parameter(torch.randn(1, width))
        self.key, self.value = Linear(width, width), Linear(width, width)
        self.among_seeds, self.over_seeds = Linear(width, 3 * width), Linear(width, 2 * width)
        self.blocks = nn.ModuleList(_Block(width) for _ in range(3))

    def forward(self, x: Tensor, graph: Graph) -> Tensor:
        key, value = (lin(x).unflatten(1, (self.heads, -1)) for lin in (self.key, self.value))
        members = Graph.from_plan(plan_groups(*graph.batching()))
        # A call for each seed: one call would need a plan with an edge for each node and seed.
        queries = self.seeds.unflatten(1, (self.heads, -1)).to(key.dtype)
        pooled = [
            dot_attention(query.expand(graph.num_graphs, -1, -1), key, value, members)
            for query in queries.unbind()
        ]
        x = self.blocks[0](self.seeds, torch.stack(pooled, 1).flatten(2))
        x = self.blocks[1](x, self._attend(*self.among_seeds(x).chunk(3, 2)))
        last = self.last_seed.expand(x.size(0), 1, -1)
        return self.blocks[2](last, self._attend(last, *self.over_seeds(x).chunk(2, 2))).squeeze(1)

    def _attend(self, *tensors: Tensor) -> Tensor:
        """Dense attention of query, key and value, each [B, seeds, width]."""
        query, key, value = (t.unflatten(2, (self.heads, -1)).transpose(1, 2) for t in tensors)
        attended = nn.functional.scaled_dot_product_attention(query.to(key.dtype), key, value)
        return attended.transpose(1, 2).flatten(2)
