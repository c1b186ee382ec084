"""Adam, without the overhead of `torch.optim`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnops._compat import adam_step


class Adam:
    """One call of PyTorch's fused kernel; with `decoupled`, AdamW. `python -m benchmarks.optimizer`
    times it beside `torch.optim`, which also imports the compiler.
    """

    def __init__(
        self,
        trained: Sequence[Tensor],
        lr: float,
        weight_decay: float,
        decoupled: bool,
        beta2: float = 0.999,
    ) -> None:
        self.param_groups: Any = [{"params": trained, "lr": lr, "weight_decay": weight_decay}]
        self._steps = trained[0].new_zeros((), dtype=torch.float32)
        self._rows = [(one, torch.zeros_like(one), torch.zeros_like(one)) for one in trained]
        self._form = decoupled, beta2

    def zero_grad(self) -> None:
        for parameter, _, _ in self._rows:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        rows = [(p, grad, *moments) for p, *moments in self._rows if (grad := p.grad) is not None]
        group, columns = self.param_groups[0], list(zip(*rows, strict=True))
        adam_step(columns, self._steps.add_(1), group["lr"], group["weight_decay"], *self._form)

    def state_dict(self) -> dict[str, Tensor]:
        state = {"steps": self._steps}
        for number, (_, mean, square) in enumerate(self._rows):
            state |= {f"{number}.mean": mean, f"{number}.square": square}
        return state
