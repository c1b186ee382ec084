"""A new network on the fused ops: each layer reads the sum and the maximum of the neighbours."""

import torch
from torch import Tensor, nn

import gnnops
from gnnops import training
from gnnops.data import Batch, Schema


class SumAndMax(gnnops.models.Network):
    def __init__(self, schema: Schema, hidden: int = 32, layers: int = 2) -> None:
        super().__init__(schema, hidden, layers, dropout=0.0)
        self.layers = nn.ModuleList(gnnops.nn.MLP(3 * hidden, hidden) for _ in range(layers))

    def embed_nodes(self, batch: Batch) -> Tensor:
        x = self.encode_nodes(batch)
        for depth, layer in enumerate(self.layers):
            if depth:
                self.hand_over(batch, x)  # for the consistency loss
            gathered = gnnops.multi_aggregate(x, batch.graph, ["sum", "max"])
            x = layer(torch.cat([x, gathered.flatten(1)], 1))
        return x


data = gnnops.data.load("motifs")
result = training.fit(SumAndMax(data.schema), data, training.random_split(data), epochs=5, lr=0.01)
print(f"test {result.metric}: {result.test:.2f}")
