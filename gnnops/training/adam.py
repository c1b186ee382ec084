"""Adam as one call of PyTorch's fused kernel.

`torch.optim` would import the compiler, which takes longer than a small run, and add a tenth to a
step on molecules.
"""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor


class Adam:
    """With `decoupled`, AdamW. All parameters lie on one device, and count their steps together."""

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float, decoupled: bool) -> None:
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        self.param_groups = [{"params": trained}]  # where a GradScaler looks
        self.lr, self.weight_decay, self._steps = (
            0.0,
            weight_decay,
            trained[0].new_zeros((), dtype=torch.float32),
        )
        self._rows = [(one, torch.zeros_like(one), torch.zeros_like(one)) for one in trained]
        self._kernel = torch._fused_adamw_ if decoupled else torch._fused_adam_

    def zero_grad(self) -> None:
        for parameter, _, _ in self._rows:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        rows = [(p, grad, *moments) for p, *moments in self._rows if (grad := p.grad) is not None]
        parameters, grads, means, squares = zip(*rows, strict=True)
        self._kernel(
            parameters, grads, means, squares, [], [self._steps.add_(1)] * len(rows),
            lr=self.lr, beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=self.weight_decay,
            amsgrad=False, maximize=False,
        )  # fmt: skip

    def state_dict(self) -> dict[str, Tensor]:
        state = {"steps": self._steps}
        for number, (_, mean, square) in enumerate(self._rows):
            state |= {f"{number}.mean": mean, f"{number}.square": square}
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])
