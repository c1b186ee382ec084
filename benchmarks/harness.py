"""Agreement, time, memory and the floor of one case."""

import gc
import os
import re
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from gnnops.ops.linear import linear
from gnnops.training.memory import keep_freed_memory

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the profiler that counts memory, kept quiet

Run = Callable[[], Any]
OURS, UNPLANNED, FLOOR = "gnnops", "gnnops with planning", "floor"


@dataclass(frozen=True)
class Settings:
    device: torch.device
    dtype: torch.dtype
    widths: Sequence[int]
    data: Path | None
    large: float = 0  # scales the cases that are sized for a GPU; 0 leaves them out

    def randn(self, *shape: int, grad: bool = True) -> Tensor:
        return torch.randn(shape, device=self.device, dtype=self.dtype, requires_grad=grad)


@dataclass
class Contest:
    """Runs that return the same tensors.

    `peers` starts with the usual way: PyG as users call it. `unplanned` is ours from a plain
    `edge_index`. The floor is that of `bytes` and `flops`, or else the time of the `floor` run.
    `bytes` counts each tensor once, and `gathered` a row each time that an edge reads it.
    """

    ours: Run
    peers: dict[str, Run]
    unplanned: Run | None = None
    bytes: int = 0
    gathered: int = 0
    flops: int = 0
    floor: Run | None = None
    exact: bool = False  # the results must be equal, not only close
    check: Callable[[], None] | None = None  # replaces the comparison of what the runs return


@dataclass
class Case:
    group: str  # the cases of a group share a geometric mean
    name: str
    build: Callable[[], Contest]


@dataclass
class Result:
    group: str
    name: str
    peers: list[str]
    seconds: dict[str, float] = field(default_factory=dict)
    peak_bytes: dict[str, int] = field(default_factory=dict)
    first_seconds: dict[str, float] = field(default_factory=dict)  # compiling and capturing
    bandwidth: dict[str, float] = field(default_factory=dict)  # ours over a copy's, by each count
    notes: dict[str, str] = field(default_factory=dict)  # why a peer did not run, or differs


@dataclass(frozen=True)
class Machine:
    bytes_per_second: float
    flops_per_second: float

    @staticmethod
    def measure(settings: Settings) -> "Machine":
        # By default glibc may hand freed memory back after every call, at a cost that depends on
        # what ran before. Keeping it is every contender's best case, and repeats.
        keep_freed_memory(largest=2**25)
        length, size = (2**26, 1024) if settings.device.type == "cpu" else (2**29, 8192)
        source, matrix = settings.randn(length, grad=False), settings.randn(size, size, grad=False)
        target = torch.empty_like(source)
        runs = {"copy": lambda: target.copy_(source), "product": lambda: matrix @ matrix}
        rows, weight = (settings.randn(count, 256, grad=False) for count in (4096, 256))
        seconds = median_seconds(
            runs | {"ours": lambda: linear(rows, weight)}, settings.device, 0.3
        )
        rate = max(2 * size**3 / seconds["product"], 2 * rows.numel() * 256 / seconds["ours"])
        return Machine(2 * source.nbytes / seconds["copy"], rate)


def forward_backward(function: Run, inputs: Sequence[Tensor], upstream: Any) -> Run:
    """A run that returns the outputs of `function` and the gradients of `inputs`."""

    def run() -> Any:
        out = function()
        return out, torch.autograd.grad(out, inputs, upstream)

    return run


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """For exactly the shapes of its first call, which is a compiler's best case."""
    return torch.compile(function, dynamic=False)


def _timed(run: Run, repeats: int, device: torch.device) -> float:
    synchronize = getattr(torch, device.type).synchronize
    synchronize(device)
    start = time.perf_counter()
    for _ in range(repeats):
        run()
    synchronize(device)
    return (time.perf_counter() - start) / repeats


def median_seconds(runs: dict[str, Run], device: torch.device, budget: float) -> dict[str, float]:
    """Rounds of 10 ms for each run in turn: at least three, then until `budget` is spent.

    A run ten times slower than the first drops out once it has had `budget` to itself.
    """
    samples: dict[str, list[float]] = {name: [] for name in runs}
    repeats = dict.fromkeys(runs, 1)
    deadline, rounds = time.perf_counter() + budget, 0
    while rounds < 3 or time.perf_counter() < deadline:
        for name, run in runs.items():
            times, first = samples[name], next(iter(samples.values()))
            if sum(times) > budget and min(times) > 10 * min(first):
                continue
            times.append(_timed(run, repeats[name], device))
            repeats[name] = max(int(0.01 / times[-1]), 1)
        rounds += 1
    return {name: statistics.median(times) for name, times in samples.items()}


def _with_peak(run: Run, device: torch.device) -> tuple[Any, int]:
    """The result of `run`, and the most that it had allocated at once, that result included."""
    if device.type == "cuda":
        run()  # which leaves cuBLAS's workspaces behind
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        return run(), torch.cuda.max_memory_allocated(device) - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        result = run()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return result, int(torch.tensor([0, *changes]).cumsum(0).max())


@torch.no_grad()
def check_agreement(name: str, found: Any, expected: Any) -> None:
    for theirs, ours in zip(tree_leaves(found), tree_leaves(expected), strict=True):
        limit = 0.2 if ours.element_size() == 2 else 2e-3  # peers split ties, and add up in half
        error = (theirs.float() - ours.float()).norm() / ours.float().norm().clamp(min=1e-30)
        if not error <= limit:
            raise AssertionError(f"{name} differs from gnnops by {float(error):.2g}")


def _first_run(name: str, run: Run, result: Result, device: torch.device) -> Any:
    start = time.perf_counter()
    if name in (OURS, *result.peers[:1]):
        found, result.peak_bytes[name] = _with_peak(run, device)
    else:
        found = run()
    getattr(torch, device.type).synchronize(device)
    result.first_seconds[name] = time.perf_counter() - start
    return found


def _agreeing(contest: Contest, result: Result, settings: Settings) -> dict[str, Run]:
    """The contenders that run. In half types a peer that differs is noted, and timed all the same:
    on a GPU, PyG adds up a hub's messages in the half type, where the sum stops growing."""
    others = {name: contest.peers[name] for name in result.peers}
    if contest.unplanned:
        others[UNPLANNED] = contest.unplanned
    runs, expected = {OURS: contest.ours}, _first_run(OURS, contest.ours, result, settings.device)
    for name, run in others.items():
        try:
            found = _first_run(name, run, result, settings.device)
        except (RuntimeError, ImportError, MemoryError, TypeError, ValueError) as error:
            memory = "out of memory" in str(error)
            if name == UNPLANNED and not memory:
                raise
            result.notes[name] = "out of memory" if memory else f"fails: {error!s:.150}"
            continue
        runs[name] = run
        try:
            if contest.exact:
                torch.testing.assert_close(found, expected, rtol=0, atol=0)
            elif not contest.check:
                check_agreement(name, found, expected)
        except AssertionError as error:
            if settings.dtype.itemsize > 2 or name == UNPLANNED:
                raise
            result.notes[name] = str(error).removeprefix(f"{name} ")
        del found
    return runs


def measure(case: Case, settings: Settings, machine: Machine, budget: float, skip: str) -> Result:
    torch.compiler.reset()
    if settings.device.type == "cuda":  # what the case before held
        gc.collect()
        torch.cuda.empty_cache()
    torch.manual_seed(0)
    contest = case.build()
    result = Result(case.group, case.name, [p for p in contest.peers if not re.search(skip, p)])
    if contest.check:
        contest.check()
    runs = _agreeing(contest, result, settings)
    if contest.floor:
        runs[FLOOR] = contest.floor
    result.seconds = median_seconds(runs, settings.device, budget)
    if contest.bytes or contest.flops:
        result.seconds[FLOOR] = max(
            contest.bytes / machine.bytes_per_second, contest.flops / machine.flops_per_second
        )
    for count, moved in (("once", contest.bytes), ("gathered", contest.gathered)):
        if moved:
            result.bandwidth[count] = moved / result.seconds[OURS] / machine.bytes_per_second
    return result
