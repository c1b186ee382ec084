"""A training step under our Adam and Muon, and under those of `torch.optim`."""

import argparse
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F

import gnnops
from benchmarks import graphs
from benchmarks.harness import median_seconds
from gnnops.training.adam import Adam
from gnnops.training.memory import keep_freed_memory
from gnnops.training.muon import Muon


def _muon(trained: list[Any], ours: bool) -> Any:
    matrices = [one for one in trained if one.dim() == 2 and one.size(0) == one.size(1)]
    if ours:
        return Muon(trained, matrices, 1e-4, 0)
    rest = [one for one in trained if not any(one is matrix for matrix in matrices)]
    both = torch.optim.Muon(matrices, 1e-4), torch.optim.AdamW(rest, 1e-4, fused=True)
    return SimpleNamespace(
        step=lambda: [one.step() for one in both],
        zero_grad=lambda: [one.zero_grad() for one in both],
    )


def _stepper(
    data: gnnops.data.Dataset, hidden: int, make: Callable[..., Any]
) -> Callable[[], None]:
    model = gnnops.models.create("gin", data, hidden=hidden)
    optimizer, batch = make([one for one in model.parameters() if one.requires_grad]), data.whole

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(batch), batch.y).backward()
        optimizer.step()

    return step


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.optimizer", description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with NCI1.zip (default: generated)")
    data = graphs.dataset("molecules", parser.parse_args().data)[:32]
    keep_freed_memory()
    start = time.perf_counter()
    torch.optim.AdamW([torch.zeros(1, requires_grad=True)], fused=True)
    print(f"the first optimiser of torch.optim takes {time.perf_counter() - start:.2f} s to make")
    kinds = {
        "Adam": (
            lambda own: Adam(own, 1e-4, 0, True),
            lambda own: torch.optim.AdamW(own, 1e-4, fused=True),
        ),
        "Muon": (lambda own: _muon(own, True), lambda own: _muon(own, False)),
    }
    for (name, makers), hidden in product(kinds.items(), (32, 64, 128)):
        runs = {str(number): _stepper(data, hidden, make) for number, make in enumerate(makers)}
        ours, theirs = median_seconds(runs, torch.device("cpu"), 2).values()
        print(
            f"{name}, width {hidden}: {1e3 * ours:.2f} ms; torch.optim takes {theirs / ours:.2f}×"
        )


if __name__ == "__main__":
    main()
