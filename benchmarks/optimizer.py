"""A training step under our call of the fused Adam kernel, and under `torch.optim`'s."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

import gnnops
from benchmarks import graphs
from benchmarks.harness import median_seconds
from gnnops.training.adam import Adam
from gnnops.training.memory import keep_freed_memory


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
    for hidden in (32, 64, 128):
        runs = {
            "ours": _stepper(data, hidden, lambda trained: Adam(trained, 1e-4, 0, True)),
            "theirs": _stepper(data, hidden, lambda own: torch.optim.AdamW(own, 1e-4, fused=True)),
        }
        ours, theirs = median_seconds(runs, torch.device("cpu"), 2).values()
        print(f"gin, width {hidden}: {1e3 * ours:.2f} ms; torch.optim takes {theirs / ours:.2f}×")


if __name__ == "__main__":
    main()
