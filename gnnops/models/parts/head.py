"""What takes a graph's vector to the outputs."""

import torch
from torch import Tensor, nn

from gnnops.data import Schema
from gnnops.models.parts.encoders import tie_to
from gnnops.nn import Linear
from gnnops.nn.dense import OwnLinear
from gnnops.nn.rescale import Rescale
from gnnops.ops.linear import THREADS_SMALL_PRODUCTS

LAST = 3
"""The place of the linear map that gives the outputs."""


class Skipping(nn.Module):
    """z + MLP(z), for z = x / size. What adds up over the nodes takes the linear path."""

    size: Tensor  # of the average graph, if the nodes are summed

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(Linear(width, width), nn.SiLU(), Linear(width, width), nn.SiLU())
        self.register_buffer("size", torch.tensor(1.0))

    def forward(self, x: Tensor) -> Tensor:
        x = x / self.size
        return x + self.mlp(x)


def new_head(schema: Schema, width: int, dropout: float, skipping: bool) -> nn.Sequential:
    """Without targets, the output is a vector of `width` features."""
    kind = OwnLinear if THREADS_SMALL_PRODUCTS else nn.Linear
    first = [Skipping(width), nn.Identity()] if skipping else [kind(width, width), nn.ReLU()]
    head = nn.Sequential(*first, nn.Dropout(dropout), nn.Linear(width, schema.outputs or width))
    if schema.outputs and schema.target_kind == "regression":
        head.append(Rescale(schema.outputs))
    tie_to(head, list(schema.classes or ()), schema.offsets.get("y"))
    return head
