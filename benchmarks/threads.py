"""What a second thread gives a GIN epoch, on a quiet machine and beside a busy program."""

import argparse
import subprocess
import sys
from functools import partial
from pathlib import Path

import torch

import gnnops
from benchmarks import graphs
from benchmarks.harness import median_seconds
from gnnops._threads import cross_entropy
from gnnops.training.memory import keep_freed_memory
from gnnops.training.optimizers import Adam

_BUSY = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.threads", description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with NCI1.zip (default: generated)")
    parser.add_argument("--seconds", default=4.0, type=float, help="time for each comparison")
    options = parser.parse_args()
    keep_freed_memory()
    data = graphs.dataset("molecules", options.data)
    model = gnnops.models.create("gin", data, hidden=64, layers=5)
    optimizer = Adam([p for p in model.parameters() if p.requires_grad], 1e-3, 0, False)

    def epoch(threads: int) -> None:
        torch.set_num_threads(threads)
        for batch in gnnops.data.Loader(data, 32, shuffle=True):
            optimizer.zero_grad()
            cross_entropy(model(batch), batch.y).backward()
            optimizer.step()

    def compare(title: str) -> None:
        runs = {str(threads): partial(epoch, threads) for threads in (1, 2)}
        one, two = median_seconds(runs, torch.device("cpu"), options.seconds).values()
        print(f"{title}: {one:.3f} s on one thread, {two:.3f} s on two, {one / two:.2f}× as fast")

    compare("quiet")
    with subprocess.Popen([sys.executable, "-c", _BUSY]) as other:
        try:
            compare("beside a busy program")
        finally:
            other.kill()


if __name__ == "__main__":
    main()
