"""GraphSNN's layer (Wijesinghe and Wang, 2022)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from gnnops.nn.dense import MLP, BatchNorm, Linear
from gnnops.ops.aggregate import aggregate
from gnnops.plans.graph import Graph
from gnnops.pyg.layers.attention import GATConv

_WIDTHS = {"gin": [1, 1, 1], "gcn": [1, 1], "gat": [], "sage": [2, 1]}  # of the linear maps


class GraphSNNConv(nn.Module):
    """With Ã the normalised overlap weights, B_vu = Ã_vu + 1, B_vv = γ (d_v + 1), and B̂ that matrix
    scaled on both sides by (2 d + 3)^-½:

        "gin":  MLP(B H)          "sage": W [mean_u B_vu h_u ‖ B_vv h_v]
        "gcn":  B̂ H W             "gat":  attention over B̂ H W

    Each ends in normalisation and ReLU, unless it is `plain`.
    """

    def __init__(self, width: int, form: str = "gin", plain: bool = False) -> None:
        super().__init__()
        if form not in _WIDTHS:
            raise ValueError(f"form must be 'gin', 'gcn', 'gat' or 'sage', not {form!r}")
        self.form, self.gamma = form, nn.Parameter(torch.full((1,), 0.1))
        widths = [count * width for count in _WIDTHS[form]]
        if form == "gat":
            self.attention = GATConv(width, width, bias=False)
        self.update: nn.Module
        if plain:
            steps = (one for pair in pairwise(widths) for one in (nn.ReLU(), Linear(*pair)))
            self.update = nn.Sequential(*list(steps)[1:])
        else:
            self.update = MLP(*widths) if widths else nn.Sequential(BatchNorm(width, relu=True))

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
