"""A step of training: the optimiser, its schedule, clipping and loss scaling."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.optim import lr_scheduler

from gnnops._compat import adam_step


class Adam:
    """One call of PyTorch's fused kernel; with `decoupled`, AdamW. `python -m benchmarks.optimizer`
    times it beside `torch.optim`, which also imports the compiler.
    """

    def __init__(self, trained: Sequence[Tensor], lr: float, weight_decay: float, decoupled: bool):
        self.param_groups: Any = [{"params": trained, "lr": lr, "weight_decay": weight_decay}]
        self._steps = trained[0].new_zeros((), dtype=torch.float32)
        self._rows = [(one, torch.zeros_like(one), torch.zeros_like(one)) for one in trained]
        self._decoupled = decoupled

    def zero_grad(self) -> None:
        for parameter, _, _ in self._rows:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        rows = [(p, grad, *moments) for p, *moments in self._rows if (grad := p.grad) is not None]
        group, columns = self.param_groups[0], list(zip(*rows, strict=True))
        adam_step(columns, self._steps.add_(1), group["lr"], group["weight_decay"], self._decoupled)

    def state_dict(self) -> dict[str, Tensor]:
        state = {"steps": self._steps}
        for number, (_, mean, square) in enumerate(self._rows):
            state |= {f"{number}.mean": mean, f"{number}.square": square}
        return state


class Descent:
    """`settings` is the `Loop`, which explains them."""

    def __init__(self, model: nn.Module, settings: Any, lr: float, decoupled: bool) -> None:
        self.trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.settings, scheduler, made = settings, settings.scheduler, settings.optimizer
        self.scaler = torch.amp.GradScaler(
            self.trained[0].device.type, enabled=settings.precision == "float16"
        )
        decay = {"weight_decay": settings.weight_decay}
        self.optimizer: Any
        if made is None and isinstance(scheduler, str):
            self.optimizer = Adam(self.trained, lr, settings.weight_decay, decoupled)
        elif made is None:
            self.optimizer = (optim.AdamW if decoupled else optim.Adam)(self.trained, lr, **decay)
        else:
            given = decay if settings.weight_decay else {}
            given |= {} if settings.lr is None else {"lr": settings.lr}
            if given and isinstance(made, optim.Optimizer):
                raise ValueError(f"the optimizer is made already, with its own {min(given)}")
            self.optimizer = (
                made if isinstance(made, optim.Optimizer) else made(self.trained, **given)
            )
        held = {id(one) for group in self.optimizer.param_groups for one in group["params"]}
        if not held & set(map(id, self.trained)):
            raise ValueError("the optimizer holds none of the model's parameters")
        self.peaks = [group["lr"] for group in self.optimizer.param_groups]
        self.scheduler = scheduler(self.optimizer) if callable(scheduler) else scheduler
        if getattr(self.scheduler, "optimizer", self.optimizer) is not self.optimizer:
            raise ValueError("the scheduler belongs to another optimizer; give that one too")
        by_step = isinstance(self.scheduler, (lr_scheduler.OneCycleLR, lr_scheduler.CyclicLR))
        self.by_step = by_step if settings.schedule_steps is None else settings.schedule_steps

    def begin_epoch(self, number: int) -> None:
        if self.scheduler == "cosine":
            for group, peak in zip(self.optimizer.param_groups, self.peaks, strict=True):
                group["lr"] = (
                    peak * (1 + math.cos(math.pi * (number - 1) / self.settings.epochs)) / 2
                )

    def step(self, loss_of: Callable[[], Tensor]) -> Tensor:
        def closure() -> Tensor:
            self.optimizer.zero_grad()
            self.scaler.scale(loss := loss_of()).backward()
            if self.settings.clip is not None:
                self.scaler.unscale_(self.optimizer)
                nn.utils.clip_grad_norm_(self.trained, self.settings.clip)
            return loss.detach()

        if isinstance(self.optimizer, optim.LBFGS):  # which evaluates the loss again and again
            loss = self.optimizer.step(closure)
        else:
            loss = closure()
            self.scaler.step(self.optimizer)
            self.scaler.update()
        if self.by_step:
            self.scheduler.step()
        return loss

    def end_epoch(self, merit: float, loss: float) -> None:
        """`merit` is the validation score, signed so that more is better."""
        if isinstance(self.scheduler, lr_scheduler.ReduceLROnPlateau):
            self.scheduler.step(loss if self.scheduler.mode == "min" else merit)
        elif not (self.by_step or isinstance(self.scheduler, str)):
            self.scheduler.step()

    def state_dicts(self) -> tuple[dict[str, Tensor], tuple[Any, ...]]:
        """That of our own optimiser, and those of PyTorch's objects."""
        own = self.optimizer.state_dict() if isinstance(self.optimizer, Adam) else {}
        return own, tuple(one.state_dict() for one in self._theirs())

    def load_state_dicts(self, own: Mapping[str, Tensor], others: Sequence[Any]) -> None:
        for name, tensor in self.state_dicts()[0].items():
            tensor.copy_(own[name])
        for one, state in zip(self._theirs(), others, strict=True):
            one.load_state_dict(state)

    def _theirs(self) -> list[Any]:
        return [one for one in (self.optimizer, self.scheduler) if not isinstance(one, (Adam, str))]
