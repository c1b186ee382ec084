"""GraphSNN's layer (Wijesinghe and Wang, 2022)."""

import torch
from torch import Tensor, nn

from gnnops.nn.dense import MLP, BatchNorm
from gnnops.ops.aggregate import aggregate
from gnnops.plans.graph import Graph
from gnnops.pyg.layers.attention import GATConv


class GraphSNNConv(nn.Module):
    """With Ã the normalised overlap weights, B_vu = Ã_vu + 1, B_vv = γ (d_v + 1), and B̂ that matrix
    scaled on both sides by (2 d + 3)^-½:

        "gin":  MLP(B H)          "sage": W [mean_u B_vu h_u ‖ B_vv h_v]
        "gcn":  B̂ H W             "gat":  attention over B̂ H W

    Each ends in normalisation and ReLU.
    """

    def __init__(self, width: int, form: str = "gin") -> None:
        super().__init__()
        if form not in ("gin", "gcn", "gat", "sage"):
            raise ValueError(f"form must be 'gin', 'gcn', 'gat' or 'sage', not {form!r}")
        self.form, self.gamma = form, nn.Parameter(torch.ones(1))
        if form == "gat":
            self.attention, self.update = (
                GATConv(width, width, bias=False),
                nn.Sequential(BatchNorm(width, relu=True)),
            )
        else:
            self.update = MLP(
                *{"gin": [width] * 3, "gcn": [width] * 2, "sage": [2 * width, width]}[form]
            )

    def forward(self, x: Tensor, graph: Graph, overlap: Tensor) -> Tensor:
        """`overlap` is [E], from `gnnops.structure.overlap_weights`."""
        degree = graph.in_degree().to(self.gamma.dtype)
        weight, own = overlap.to(degree.dtype) + 1, self.gamma * (degree + 1)
        if self.form == "gin":
            return self.update(aggregate(x, graph, edge_weight=weight, self_weight=own))
        if self.form == "sage":
            return self.update(
                torch.cat([aggregate(x, graph, "mean", edge_weight=weight), own[:, None] * x], 1)
            )
        scale = (2 * degree[:, None] + 3).rsqrt()
        x = scale * aggregate(scale * x, graph, edge_weight=weight, self_weight=own)
        return self.update(self.attention(x, graph) if self.form == "gat" else x)
