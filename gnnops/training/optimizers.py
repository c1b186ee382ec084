"""A step of training: the optimiser, its schedule, clipping and loss scaling."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.optim import lr_scheduler

from gnnops.training.adam import Adam
from gnnops.training.muon import Muon, hidden_matrices

OPTIMIZERS, SCHEDULERS = ("adamw", "muon"), ("cosine", "linear", "constant")
_WARM_UP = 0.03  # of a linear schedule


def completed(settings: Mapping[str, Any], task: str) -> dict[str, Any]:
    """With the rate, the decay and the schedule that go with the optimiser, where they are None."""
    usual: dict[str, Any] = {"weight_decay": 0.0, "scheduler": "cosine"}
    if settings["optimizer"] == "muon":
        usual = {"lr": 3e-3, "weight_decay": 0.1, "scheduler": "linear"}
    elif settings["optimizer"] in (None, "adamw"):
        usual["lr"] = 1e-3 if task == "graph" else 0.01
    return dict(settings) | {name: one for name, one in usual.items() if settings[name] is None}


def suited(recipe: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """`recipe` without its optimiser, if a scheduler of PyTorch's is given, which needs theirs."""
    theirs = not isinstance(given.get("scheduler"), str | None)
    return {key: one for key, one in recipe.items() if not (theirs and key == "optimizer")}


class Descent:
    """`settings` is the `Loop`, which explains them."""

    def __init__(self, model: Any, settings: Any) -> None:
        self.trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.settings, scheduler, made = settings, settings.scheduler, settings.optimizer
        self.scaler = torch.amp.GradScaler(
            self.trained[0].device.type, enabled=settings.precision == "float16"
        )
        lr, decay, decoupled = settings.lr, settings.weight_decay, model.task != "node"
        self.optimizer: Any
        if made == "muon":
            self.optimizer = Muon(self.trained, hidden_matrices(model), lr, decay)
        elif made in (None, "adamw") and isinstance(scheduler, str):
            self.optimizer = Adam(self.trained, lr, decay, decoupled)
        elif made in (None, "adamw"):
            kind = optim.AdamW if decoupled else optim.Adam
            self.optimizer = kind(self.trained, lr, weight_decay=decay)
        else:
            given = ({"weight_decay": decay} if decay else {}) | ({} if lr is None else {"lr": lr})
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

    def schedule(self, epochs_done: int, share: float) -> None:
        """Sets the rates for a step whose middle lies at this share of its epoch."""
        if self.scheduler == "cosine":
            factor = (1 + math.cos(math.pi * epochs_done / self.settings.epochs)) / 2
        elif self.scheduler == "linear":
            done = (epochs_done + share) / self.settings.epochs
            factor = min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        else:
            return
        for group, peak in zip(self.optimizer.param_groups, self.peaks, strict=True):
            group["lr"] = peak * factor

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
        own = self.optimizer.state_dict() if isinstance(self.optimizer, (Adam, Muon)) else {}
        return own, tuple(one.state_dict() for one in self._theirs())

    def load_state_dicts(self, own: Mapping[str, Tensor], others: Sequence[Any]) -> None:
        for name, tensor in self.state_dicts()[0].items():
            tensor.copy_(own[name])
        for one, state in zip(self._theirs(), others, strict=True):
            one.load_state_dict(state)

    def _theirs(self) -> list[Any]:
        both = self.optimizer, self.scheduler
        return [one for one in both if not isinstance(one, (Adam, Muon, str))]
