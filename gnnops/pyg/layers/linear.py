"""Linear maps, with PyG's initialisations and its lazy number of inputs."""

from typing import Any

from torch import Tensor, nn

from gnnops._compat import is_hooked
from gnnops.ops.linear import linear


class Linear(nn.Linear):
    """`torch.nn.Linear`, with a faster CPU kernel for many rows of few channels."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class GlorotLinear(Linear):
    """A `Linear` whose weight starts from Glorot's uniform distribution."""

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.xavier_uniform_(self.weight)


class _LazyLinear(nn.LazyLinear, Linear):
    cls_to_become = Linear


class _LazyGlorotLinear(nn.LazyLinear, GlorotLinear):
    cls_to_become = GlorotLinear


def new_linear(inputs: int, outputs: int, bias: bool = True, *, glorot: bool = False) -> nn.Linear:
    """A `Linear`. As in PyG, -1 inputs are counted at the first call, or read from a checkpoint."""
    if inputs == -1:
        return (_LazyGlorotLinear if glorot else _LazyLinear)(outputs, bias)
    return (GlorotLinear if glorot else Linear)(inputs, outputs, bias)


# The classes whose `forward` is x W^T + b. `accelerate` adds PyG's.
PLAIN: set[type] = {nn.Linear, Linear, GlorotLinear}


def is_plain_linear(module: Any) -> bool:
    """Whether a layer may use the weight and bias of `module` instead of calling it."""
    return type(module) in PLAIN and not is_hooked(module)
