"""The training loop of every task."""

import copy
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from gnnops.data.files import PathLike
from gnnops.models import Network
from gnnops.training import distributed
from gnnops.training.adam import Adam
from gnnops.training.checkpoint import Checkpoint, Epoch, State
from gnnops.training.randomness import seeded
from gnnops.training.saving import encode_all
from gnnops.training.storage import fingerprint
from gnnops.training.tasks import Task

PRECISIONS = ("float32", "bfloat16", "float16")
_CHECKPOINT_SECONDS = 1.0  # the least time between two, as an epoch may take less than writing one

Losses = Callable[[Callable[..., Any], torch.Generator], Iterator[tuple[Tensor, int]]]
"""Given the forward pass and a seeded generator: each step's loss, and its number of items."""


@dataclass(frozen=True)
class Result:
    """`validation` and `test` are of the best epoch; `scores` has every metric on test."""

    metric: str
    validation: float
    test: float
    scores: dict[str, float]
    best_epoch: int
    seconds: float
    history: list[Epoch]


@dataclass(frozen=True)
class Problem:
    """What a task gives the loop."""

    task: Task
    forward: Callable[..., Any]  # a method of the model
    losses: Losses
    outputs: Callable[[str], tuple[Tensor, Tensor]]  # and the targets, of "validation" or "test"
    identity: Callable[[], Mapping[str, Any]]  # its data and settings, for a checkpoint
    decoupled: bool = True  # the weight decay of AdamW, and not an L2 penalty


@dataclass(frozen=True)
class Loop:
    """The options of `fit`, `fit_nodes` and `fit_links`. The rate follows a cosine from `lr` to 0.

    Args:
        seed: sets the batches and all else that training draws.
        metric: chooses the epoch. By default accuracy; ROC-AUC for multi-label targets, links and
            two classes of which one has under a fifth; MAE for regression.
        precision: of the training passes, under autocast. Weights and evaluation keep their own.
        compile: compile the training pass.
        checkpoint: a folder for the run's state. If it holds one, the run goes on from there.
    """

    epochs: int = 100
    lr: float = 1e-3
    weight_decay: float = 0.0
    seed: int = 0
    metric: str | None = None
    precision: str = "float32"
    compile: bool = False
    checkpoint: PathLike | None = None
    on_epoch: Callable[[Epoch], None] | None = None
    _start: float = field(default_factory=time.perf_counter, init=False)

    def __post_init__(self) -> None:
        if self.epochs < 1:
            raise ValueError(f"epochs must be at least 1, not {self.epochs}")
        for name, value in (("lr", self.lr), ("weight_decay", self.weight_decay)):
            if not 0 <= value < math.inf:
                raise ValueError(f"{name} must be a number of 0 or more, not {value}")
        if self.precision not in PRECISIONS:
            raise ValueError(f"the precisions are {', '.join(PRECISIONS)}, not {self.precision!r}")

    def run(self, model: Network, problem: Problem) -> Result:
        """Leaves the model in eval mode, with the weights of the best epoch on validation."""
        task, device = problem.task, model.device
        model.metric = task.metric
        state = State(
            model,
            Adam(model.parameters(), self.weight_decay, problem.decoupled),
            torch.amp.GradScaler(device.type, enabled=self.precision == "float16"),
        )
        checkpoint = self._checkpoint(model, problem)
        start = self._start - (checkpoint.restore(state) if checkpoint else 0)

        def merit(epoch: Epoch) -> tuple[float, float]:
            return 0 if task.by_loss else task.sign * epoch.validation, -epoch.validation_loss

        written, history = -math.inf, state.history
        best = max(history, key=merit, default=None)
        with self._training_pass(model, problem.forward) as forward:
            for number in range(len(history) + 1, self.epochs + 1):
                with self._seeded(device, number) as generator:
                    loss = self._train(state, problem.losses(forward, generator), number)
                    history.append(Epoch(number, loss, *self._validate(model, problem, number)))
                if best is None or merit(history[-1]) > merit(best):
                    best, state.best = history[-1], copy.deepcopy(model.state_dict())
                now = time.perf_counter()
                if checkpoint and (number == self.epochs or now > written + _CHECKPOINT_SECONDS):
                    checkpoint.write(state, now - start)
                    written = time.perf_counter()
                if self.on_epoch is not None:
                    self.on_epoch(history[-1])

        assert best is not None
        model.eval().load_state_dict(state.best)
        with self._seeded(device, 0), torch.no_grad():
            scores = task.scores(*problem.outputs("test"), model.schema.targets)
        seconds = time.perf_counter() - start
        return Result(
            task.metric, best.validation, scores[task.metric], scores, best.number, seconds, history
        )

    def _train(self, state: State, losses: Iterator[tuple[Tensor, int]], number: int) -> float:
        optimizer, scaler = state.optimizer, state.scaler
        optimizer.lr = self.lr * (1 + math.cos(math.pi * (number - 1) / self.epochs)) / 2
        state.model.train()
        total: Tensor | float = 0.0
        items = 0
        for loss, count in losses:
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)  # type: ignore[arg-type]
            scaler.update()
            total, items = total + loss.detach() * count, items + count
        distributed.merge_flags(state.model)
        if not math.isfinite(mean := float(total) / items):
            advice = "use bfloat16" if scaler.is_enabled() else "lower lr"
            raise ValueError(f"the loss is {mean} in epoch {number}; check the data, or {advice}")
        return mean

    @torch.no_grad()
    def _validate(self, model: Network, problem: Problem, number: int) -> tuple[float, float]:
        model.eval()
        task, found = problem.task, problem.outputs("validation")
        score, loss = task.score(*found), float(task.loss(*found))
        if not math.isfinite(loss):
            raise ValueError(f"the validation loss is {loss} in epoch {number}; check the data")
        task.require_defined(score)
        return score, loss

    def _checkpoint(self, model: Network, problem: Problem) -> Checkpoint | None:
        if self.checkpoint is None:
            return None
        names = "epochs", "lr", "weight_decay", "seed", "precision"
        identity = {"model": model.name or repr(model), **encode_all(model.options)}
        identity |= {name: getattr(self, name) for name in names} | {"metric": problem.task.metric}
        return Checkpoint(self.checkpoint, identity | dict(problem.identity()))

    @contextmanager
    def _seeded(self, device: torch.device, number: int) -> Iterator[torch.Generator]:
        """A generator that all processes share, and PyTorch's own seeded apart for each."""
        shared, own = (
            int(fingerprint(self.seed, number, r), 16) for r in (None, distributed.rank())
        )
        with seeded(own, device):
            yield torch.Generator().manual_seed(shared)

    @contextmanager
    def _training_pass(self, model: Network, method: Callable[..., Any]) -> Iterator[nn.Module]:
        with ExitStack() as stack:
            if self.compile:
                # Otherwise, sizes that happen to be equal in the first batch cost a recompile.
                shapes = import_module("torch.fx.experimental._config")
                stack.enter_context(shapes.patch(use_duck_shape=False))
                method = torch.compile(method, dynamic=True)
            yield stack.enter_context(distributed.parallel(_Pass(model, method, self.precision)))


class _Pass(nn.Module):
    """A method of a model as a module's forward, which is what DistributedDataParallel takes."""

    def __init__(self, model: Network, method: Callable[..., Any], precision: str) -> None:
        super().__init__()
        self.model, self.method, self.dtype = model, method, getattr(torch, precision)

    def forward(self, *inputs: Any) -> Any:
        if self.dtype == torch.float32:
            return self.method(*inputs)
        with torch.autocast(self.model.device.type, self.dtype):
            found = self.method(*inputs)
        return torch.utils._pytree.tree_map(Tensor.float, found)
