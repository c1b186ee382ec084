"""Muon (Jordan et al., 2024): momentum whose update of each hidden matrix is made orthogonal."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gnnops.nn.autobahn import GroupConv, PathConv
from gnnops.training.adam import Adam

MATRIX_RATE = 20 / 3
"""The matrices' rate over that of the other parameters."""

_MOMENTUM, _QUINTIC, _ITERATIONS = 0.95, (3.4445, -4.7750, 2.0315), 5
_MAPS = nn.Linear, GroupConv, PathConv
_THINNEST = 8  # with fewer rows or columns, a matrix is an input's or an output's


def orthogonalised(matrices: Tensor) -> Tensor:
    """Brings the singular values of each of [count, rows, columns] near 1, by Newton-Schulz."""
    a, b, c = _QUINTIC
    tall = matrices.size(1) > matrices.size(2)
    x = matrices.mT if tall else matrices
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-7)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x


def hidden_matrices(model: Any) -> list[Tensor]:
    """The weights of its linear maps and convolutions, except the one that gives the outputs."""
    outputs = [one for one in model.head if isinstance(one, nn.Linear)][-1:]
    maps = (one for one in model.modules() if isinstance(one, _MAPS) and one not in outputs)
    weights = {id(one.weight): one.weight for one in maps if one.weight.is_leaf}.values()
    return [one for one in weights if one.requires_grad and min(one.shape[-2:]) >= _THINNEST]


class Muon:
    """Muon for `matrices`, those of one shape as one batch, and Adam for the rest of `trained`.

    Only the matrices decay. `torch.optim.Muon` takes one matrix at a time, in bfloat16, which
    `python -m benchmarks.optimizer` times beside this.
    """

    def __init__(
        self, trained: Sequence[Tensor], matrices: Sequence[Tensor], lr: float, weight_decay: float
    ) -> None:
        held, shapes = set(map(id, matrices)), dict[Any, list[Tensor]]()
        self._rest = Adam([one for one in trained if id(one) not in held], lr, 0, True, 0.99)
        for matrix in matrices:
            shapes.setdefault(matrix.shape, []).append(matrix)
        self._batches = [(own, own[0].new_zeros(len(own), *shape)) for shape, own in shapes.items()]
        own = {"params": matrices, "lr": lr * MATRIX_RATE, "weight_decay": weight_decay}
        self.param_groups: Any = [*self._rest.param_groups, own]

    def zero_grad(self) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        self._rest.step()
        rate, decay = self.param_groups[1]["lr"], self.param_groups[1]["weight_decay"]
        for matrices, momentum in self._batches:
            grads = [torch.zeros_like(one) if one.grad is None else one.grad for one in matrices]
            stacked = torch.stack(grads)
            momentum.lerp_(stacked, 1 - _MOMENTUM)
            # A filter is [taps, inputs, outputs], and a linear map [outputs, inputs].
            flat = stacked.lerp_(momentum, _MOMENTUM).flatten(1, -2)
            outputs, inputs = flat.shape[1:] if stacked.dim() == 3 else flat.shape[:0:-1]
            updates = orthogonalised(flat).mul_(-rate * max(outputs / inputs, 1) ** 0.5)
            for matrix, update in zip(matrices, updates.reshape_as(stacked).unbind(), strict=True):
                if matrix.grad is not None:
                    matrix.add_(update.sub_(matrix, alpha=rate * decay))

    def state_dict(self) -> dict[str, Tensor]:
        momenta = {f"momentum.{number}": one for number, (_, one) in enumerate(self._batches)}
        return self._rest.state_dict() | momenta
