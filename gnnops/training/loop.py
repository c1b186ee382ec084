"""The training loop of every task."""

import copy
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from gnnops._compat import distinct_sizes
from gnnops._progress import is_watched, progress
from gnnops._writing import locked
from gnnops.data import Dataset
from gnnops.data.files import PathLike
from gnnops.models import Network
from gnnops.models.options import keywords_of, require_at_least, require_one_of
from gnnops.models.records import RECORDS
from gnnops.nn.calibration import calibrating
from gnnops.training import distributed
from gnnops.training.optimizers import OPTIMIZERS, SCHEDULERS, Descent, completed, suited
from gnnops.training.randomness import seeded
from gnnops.training.store.checkpoints import Epoch, State, predates_recipes
from gnnops.training.store.digests import described, fingerprint
from gnnops.training.tasks import Task

PRECISIONS = ("float32", "bfloat16", "float16")
_CHECKPOINT_SECONDS = 1.0  # the least time between two, as an epoch may take less than writing one

Steps = Iterator[tuple[Callable[[], Tensor], int]]
"""For each step of an epoch, what computes its loss, and its number of items."""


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
    steps: Callable[[Callable[..., Any], torch.Generator], Steps]
    outputs: Callable[[str], tuple[Tensor, Tensor]]  # and the targets, of "validation" or "test"
    identity: Callable[[], Mapping[str, Any]]  # its data and settings, for a checkpoint
    sample: Callable[[], object] | None = None  # a pass over training items, if validation is none
    items: int = 1  # in an epoch
    finish: Callable[[], bool] | None = None  # after training; says if it changed the outputs


@dataclass(frozen=True)
class Loop:
    """The options of `fit`, `fit_nodes` and `fit_links`.

    Args:
        epochs: the most passes over the training data.
        lr: the peak learning rate. By default Muon's is 0.003, and AdamW's 0.001 for graphs and
            else 0.01.
        weight_decay: by default 0.1 under Muon, and else 0. For nodes, AdamW's is an L2 penalty.
        seed: sets the batches and all else that training draws.
        metric: chooses the epoch. By default the data's own; else accuracy, ROC-AUC for multi-label
            targets, links and two classes of which one has under a fifth, and MAE for regression.
        positive: which of two classes AP is of; by default the rarer.
        precision: of the training passes: float32, or bfloat16 or float16 under autocast.
        compile: compile the training pass.
        checkpoint: a folder for the run's state. If it holds one, the run goes on from there.
        on_epoch: is called with each `Epoch`. If it returns True, training stops.
        on_test: is called with the outputs and the targets of the test part, once it is scored.
        optimizer: adamw or muon; by default the model's. In Python also one of `torch.optim`; or a
            class or function that makes one from the parameters, and is passed `lr` and
            `weight_decay` if they are given.
        scheduler: cosine, from the peak rate to 0; linear, the same after a warm-up; or constant.
            By default Muon takes linear, and the others cosine. In Python also one of `torch.optim`
            or a function that makes one from the optimiser. ReduceLROnPlateau follows the
            validation loss, or in mode "max" the metric.
        schedule_steps: whether it moves at each step and not at each epoch. By default only
            OneCycleLR and CyclicLR do.
        loss: for regression, absolute or squared. In Python also any loss(outputs, targets).
        clip: the largest norm of the gradient.
        patience: stop after this many epochs with no better validation score.
        progress: whether a terminal or notebook shows a bar, or its title.
    """

    epochs: int = 100
    lr: float | None = None
    weight_decay: float | None = None
    seed: int = 0
    metric: str | None = None
    positive: Any = None
    precision: str = "float32"
    compile: bool = False
    checkpoint: PathLike | None = None
    on_epoch: Callable[[Epoch], Any] | None = None
    on_test: Callable[[Tensor, Tensor], Any] | None = None
    optimizer: Any = None
    scheduler: Any = None
    schedule_steps: bool | None = None
    loss: Any = None
    clip: float | None = None
    patience: int | None = None
    progress: bool | str = True
    _start: float = field(default_factory=time.perf_counter, init=False)

    def __post_init__(self) -> None:
        require_at_least(1, epochs=self.epochs, patience=self.patience)
        require_one_of(PRECISIONS, precision=self.precision)
        for name in ("lr", "weight_decay", "clip"):
            if not 0 <= (value := getattr(self, name) or 0) < math.inf:
                raise ValueError(f"{name} must be a number of 0 or more, not {value}")
        if isinstance(self.optimizer, str):
            require_one_of(OPTIMIZERS, optimizer=self.optimizer)
        if isinstance(self.scheduler, str) or self.scheduler is None:
            require_one_of(SCHEDULERS, scheduler=self.scheduler or "cosine")
            if self.schedule_steps:
                raise ValueError("schedule_steps goes with a scheduler from torch.optim")
        elif self.optimizer == "muon":
            raise ValueError(
                "a scheduler from torch.optim needs optimizer='adamw', or one from there"
            )

    @staticmethod
    def of(task: str, options: Mapping[str, Any]) -> "Loop":
        """With the defaults that depend on the optimiser filled in."""
        unset = dict.fromkeys(("optimizer", "lr", "weight_decay", "scheduler"))
        return Loop(**completed(unset | dict(options), task))

    def run(self, model: Network, problem: Problem) -> Result:
        """Leaves the model in eval mode, with the weights of the best epoch on validation."""
        task, device, start = problem.task, model.device, self._start
        if model.blend is not None:
            if model.task != "graph":
                raise ValueError(f"blend compares whole graphs, so does not go with {model.task}s")
            model.blend.forget()
        model.metric, model.positive = task.metric, task.positive
        state = State(model, Descent(model, self))

        def merit(epoch: Epoch) -> tuple[float, float]:
            return 0 if task.by_loss else task.sign * epoch.validation, -epoch.validation_loss

        with ExitStack() as stack:
            if folder := Path(self.checkpoint) if self.checkpoint else None:
                distributed.from_leader(lambda: stack.enter_context(locked(folder)))
                identity = self._identity(model, problem, state.descent)
                start -= state.restore(
                    folder,
                    identity,
                    model.options.keys() - model.chosen if model.name else model.options,
                )
            written, history = -math.inf, state.history
            best = max(history, key=merit, default=None)
            forward = stack.enter_context(self._training_pass(model, problem.forward))
            title = self.progress if isinstance(self.progress, str) else "training"
            shown = bool(self.progress) and is_watched() and distributed.is_leader()
            total, unit = (self.epochs - len(history)) * problem.items, ["epochs", "graphs"]
            bar = stack.enter_context(progress(total, title, unit[problem.items > 1], shown=shown))
            while not self._is_over(number := len(history) + 1, best):
                with self._seeded(device, number) as generator:
                    steps = problem.steps(forward, generator)
                    loss = self._train(state, steps, problem.items, number, bar)
                    history.append(last := Epoch(number, loss, *_validate(state, problem, number)))
                state.descent.end_epoch(task.sign * last.validation, last.validation_loss)
                if best is None or merit(last) > merit(best):
                    best, state.best = last, copy.deepcopy(model.state_dict())
                due = time.perf_counter() > written + _CHECKPOINT_SECONDS
                if folder and (due or self._is_over(number + 1, best)):
                    state.write(folder, identity, time.perf_counter() - start)
                    written = time.perf_counter()
                bar.status = f"epoch {number}: validation {task.metric} {last.validation:#.4g}"
                if self.on_epoch is not None and self.on_epoch(last) is True:
                    break

        assert best is not None
        model.eval().load_state_dict(state.best)
        with self._seeded(device, 0), torch.no_grad():
            changed = problem.finish is not None and problem.finish()
            validation = task.score(*problem.outputs("validation")) if changed else best.validation
            scores = task.scores(*(tested := problem.outputs("test")), model.schema.targets)
        if self.on_test is not None:
            self.on_test(*(one.cpu() for one in tested))
        seconds = time.perf_counter() - start
        return Result(
            task.metric, validation, scores[task.metric], scores, best.number, seconds, history
        )

    def _is_over(self, number: int, best: Epoch | None) -> bool:
        stalled = self.patience and best and number > best.number + self.patience
        return number > self.epochs or bool(stalled)

    def _train(self, state: State, steps: Steps, size: int, number: int, bar: Any) -> float:
        state.model.train()
        total: Tensor | float = 0.0
        items = 0
        for loss_of, count in steps:
            state.descent.schedule(number - 1, (items + count / 2) / size)
            total, items = total + state.descent.step(loss_of) * count, items + count
            bar.update(count)
        distributed.merge_flags(state.model)
        if not math.isfinite(mean := float(total) / items):
            advice = "use bfloat16" if self.precision == "float16" else "lower lr"
            raise ValueError(f"the loss is {mean} in epoch {number}; check the data, or {advice}")
        return mean

    def _identity(self, model: Network, problem: Problem, descent: Descent) -> dict[str, Any]:
        names = "epochs", "weight_decay", "seed", "precision", "loss", "clip", "patience"
        found = {**model.options, **{name: getattr(self, name) for name in names}}
        found |= {"model": model.name or repr(model), "metric": problem.task.metric}
        found["lr"] = self.lr
        if self.optimizer == "muon":
            found["optimizer"] = self.optimizer
        elif self.optimizer not in (None, "adamw"):
            found["lr"] = descent.optimizer.defaults["lr"]
            found["optimizer"] = type(descent.optimizer).__name__, descent.optimizer.defaults
        if self.scheduler != "cosine":
            kind = self.scheduler if callable(self.scheduler) else type(self.scheduler)
            found["scheduler"] = self.scheduler if kind is str else kind
        if self.positive is not None and problem.task.positive != 1:
            found["positive"] = problem.task.positive
        return {key: described(value) for key, value in found.items()} | dict(problem.identity())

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
                stack.enter_context(distinct_sizes())
                caller = _caller(type(model), repr([model.options, model.task, self.precision]))
                method = partial(torch.compile(caller, dynamic=True), method)
            yield stack.enter_context(distributed.parallel(_Pass(model, method, self.precision)))


def with_recipe(
    model: Network, task: str, data: Dataset, metric: str, options: Mapping[str, Any], *own: str
) -> dict[str, Any]:
    """`options`, after the training defaults that the model is registered with.

    `own` names the task's options beside those of `Loop`. A run begun in format 1 had no recipe.
    """
    record, folder = RECORDS.get(model.name or ""), options.get("checkpoint")
    if record is None or (folder and distributed.from_leader(lambda: predates_recipes(folder))):
        return dict(options)
    recipe = suited(record.recipe(task, data, metric), options)
    known = {*keywords_of(Loop), *own}
    return {key: one for key, one in recipe.items() if key in known} | dict(options)


@torch.no_grad()
def _validate(state: State, problem: Problem, number: int) -> tuple[float, float]:
    model: Any = state.model.eval()
    with calibrating(model, distributed.total) if state.calibrates else nullcontext() as normalised:
        found = None if problem.sample else problem.outputs("validation")
        if problem.sample and normalised:
            problem.sample()
    task, (outputs, y) = problem.task, found or problem.outputs("validation")
    score, loss = (
        task.score(outputs, y),
        float(task.loss(outputs.to(model.device), y.to(model.device))),
    )
    if not math.isfinite(loss):
        raise ValueError(f"the validation loss is {loss} in epoch {number}; check the data")
    task.require_defined(score)
    return score, loss


@cache
def _caller(*_kind: Any) -> Callable[..., Any]:
    """A function of its own for each kind of model, as PyTorch compiles one only so many times."""

    def call(method: Callable[..., Any], *inputs: Any) -> Any:
        return method(*inputs)

    return FunctionType(call.__code__.replace(), globals())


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
        if isinstance(found, Tensor):
            return found.float()
        return found[0].float(), [layer.float() for layer in found[1]]
