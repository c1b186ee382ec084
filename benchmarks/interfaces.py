"""Times every op, layer and model in eager mode and compiled, and every model as a command too."""

import argparse
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental import _config as shapes
from torch.utils._pytree import tree_leaves

import gnnops
from benchmarks import interfaces_subjects as subjects
from benchmarks.harness import median_seconds
from gnnops.data import Dataset, Loader
from gnnops.training.adam import Adam
from gnnops.training.memory import keep_freed_memory

_MODEL = {"hidden": subjects.WIDTH, "layers": 2}
_FILE, _BATCH_SIZES = "COX2.zip", (4, 192)  # no kernel was tuned on these molecules of 41 atoms
_COMMAND_SECONDS = 10


def _passes(
    function: Callable[..., Any], arguments: Any, step: Callable[[], None] = lambda: None
) -> Callable[[], None]:
    """Forward, backward and `step`."""
    parameters = list(function.parameters()) if isinstance(function, torch.nn.Module) else []
    inputs = [
        t
        for t in [*tree_leaves(arguments), *parameters]
        if isinstance(t, Tensor) and t.requires_grad
    ]

    def outputs() -> list[Tensor]:
        return [out for out in tree_leaves(function(*arguments)) if out.requires_grad]

    upstream = [torch.randn_like(out) / 100 for out in outputs()]

    def run() -> None:
        for tensor in inputs:
            tensor.grad = None
        torch.autograd.backward(outputs(), upstream)
        step()

    return run


def _both_ways(
    function: Any, inputs: list[Any], options: argparse.Namespace, **step: Any
) -> Iterator[list[float]]:
    """For each input, the seconds of a pass: eager, and compiled."""
    torch.compiler.reset()
    compiled = torch.compile(function, dynamic=True, fullgraph=True)
    for arguments in inputs:
        runs = {
            "eager": _passes(function, arguments, **step),
            "compiled": _passes(compiled, arguments, **step),
        }
        for run in [*runs.values()] * 2:  # compiles the backward pass, and lets the heap settle
            run()
        yield list(median_seconds(runs, options.device, options.seconds).values())


def _command(*arguments: object) -> tuple[str, float]:
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, *map(str, arguments)], text=True)
    return printed, time.perf_counter() - start


def _model(name: str, source: str, data: Dataset, options: argparse.Namespace) -> Iterator[str]:
    """The command's figure is its time for a run, preparing and scoring included, by step."""
    model = gnnops.models.create(name, data, **_MODEL).to(options.device)
    loaders = [Loader(model.prepare(data), size) for size in _BATCH_SIZES]
    batches = [next(iter(loader)).to(options.device) for loader in loaders]
    step = Adam([p for p in model.parameters() if p.requires_grad], 0, 0, True).step
    times = _both_ways(model, [(batch,) for batch in batches], options, step=step)
    for loader, batch, (eager, compiled) in zip(loaders, batches, times, strict=True):
        steps = 0.8 * float(loader.data.costs.sum() / loader.data.costs[: batch.num_graphs].sum())
        cells = _cells(eager, compiled)
        if steps * eager > _COMMAND_SECONDS:
            yield f"{cells} | "
            continue
        epochs = max(round(1 / (steps * eager)), 1)
        flags = _MODEL | {
            "model": name,
            "batch-size": loader.batch_size,
            "epochs": epochs,
            "device": options.device,
        }
        printed, _ = _command(
            "-m", "gnnops", "train", source, "--json", *(f"--{k}={v}" for k, v in flags.items())
        )
        seconds = json.loads(printed)["models"][0]["seconds"]
        yield f"{cells} | {seconds / (epochs * steps * eager):.2f}×"


def _cells(eager: float, compiled: float) -> str:
    return f"{eager * 1e3:.3g} | {compiled / eager:.2f}×"


def _start_up() -> str:
    commands = {
        "import torch": ["-c", "import torch"],
        "import gnnops": ["-c", "import gnnops"],
        "gnnops --help": ["-m", "gnnops", "--help"],
        "gnnops train csl --epochs 1": ["-m", "gnnops", "train", "csl", "--epochs=1", "--quiet"],
    }
    runs = {name: partial(_command, *arguments) for name, arguments in commands.items()}
    times = median_seconds(runs, torch.device("cpu"), 30)
    return ", ".join(f"`{name}` {seconds:.2f} s" for name, seconds in times.items())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with the TU zips (default: generated)")
    parser.add_argument("--only", default="", metavar="REGEX", help="of 'KIND NAME', or 'start-up'")
    parser.add_argument("--device", default="cpu", type=torch.device)
    parser.add_argument("--seconds", default=0.4, type=float, help="time for each case")
    options = parser.parse_args()
    keep_freed_memory()
    shapes.use_duck_shape = False

    source = str(next(options.data.rglob(_FILE), _FILE)) if options.data else "motifs"
    data = gnnops.data.load(source)
    inputs = [subjects.Inputs(data[:size].whole.graph.to(options.device)) for size in _BATCH_SIZES]
    print(
        "| | small: ms | compiled | command | large: ms | compiled | command |\n|---"
        + "|--:" * 6
        + "|"
    )
    for kind, members in (("op", subjects.ops()), ("layer", subjects.layers())):
        for name, (function, arguments) in members.items():
            if re.search(options.only, f"{kind} {name}"):
                function = function.to(options.device) if kind == "layer" else function
                times = _both_ways(function, list(map(arguments, inputs)), options)
                print(
                    f"| {kind} {name} | {' | '.join(f'{_cells(*two)} | ' for two in times)} |",
                    flush=True,
                )
    for name in gnnops.models.NAMES:
        if re.search(options.only, f"model {name}"):
            print(
                f"| model {name} | {' | '.join(_model(name, source, data, options))} |", flush=True
            )
    if re.search(options.only, "start-up"):
        print(f"\n{_start_up()}")


if __name__ == "__main__":
    main()
