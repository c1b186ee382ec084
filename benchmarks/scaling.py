"""Time and memory of loading, preparing and an epoch, on NCI1 and on ten copies of it."""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import gnnops
from benchmarks import graphs
from gnnops import training
from gnnops.data import Dataset
from gnnops.training.memory import Peak

_HOST = torch.device("cpu")


def _write_tu(data: Dataset, copies: int, folder: Path) -> Path:
    whole = data[torch.arange(len(data)).repeat(copies)].whole
    tables = {
        "A": whole.edge_index.T + 1,
        "graph_indicator": whole.batch + 1,
        "node_labels": whole.node_label,
        "graph_labels": whole.y,
    }
    folder.mkdir()
    for name, values in tables.items():
        np.savetxt(folder / f"copies_{name}.txt", values.numpy(), "%d", ", ")
    return folder


def _measure(work: Callable[[], Any], rounds: int) -> tuple[float, int]:
    """The least processor time and the least peak, since other work can only add to them."""
    found = []
    for _ in range(rounds):
        with Peak(_HOST) as peak:
            start = time.process_time()
            kept = work()
            seconds = time.process_time() - start
        found.append((seconds, peak.bytes))
        del kept
    return min(seconds for seconds, _ in found), min(size for _, size in found)


def _epoch(name: str, data: Dataset) -> None:
    model = gnnops.models.create(name, data, hidden=16, layers=2)
    training.fit(model, data, training.random_split(data), epochs=1)


def _prepare(name: str, data: Dataset) -> Dataset:
    return gnnops.models.create(name, data).prepare(data)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with NCI1.zip (default: generated)")
    parser.add_argument("--prepare", default="delta-2-lgnn,autobahn,id-gnn-full,gsn,n1,graphsnn")
    parser.add_argument("--epoch", default="gin,delta-2-lgnn")
    parser.add_argument("--rounds", default=2, type=int)
    options = parser.parse_args()

    print("| | seconds | ten times the graphs | MB | ten times the graphs |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as root:
        source = graphs.dataset("molecules", options.data)
        folders = [_write_tu(source, copies, Path(root, str(copies))) for copies in (1, 10)]
        sets = list(map(gnnops.data.load, folders))
        stages: dict[str, tuple[Callable[[Any], Any], list[Any]]] = {
            "load": (gnnops.data.load, folders)
        }
        for stage, work, names in (
            ("prepare", _prepare, options.prepare),
            ("epoch of", _epoch, options.epoch),
        ):
            stages |= {f"{stage} {name}": (partial(work, name), sets) for name in names.split(",")}
        for stage, (run, inputs) in stages.items():
            (time_1, size_1), (time_10, size_10) = (
                _measure(partial(run, one), options.rounds) for one in inputs
            )
            print(
                f"| {stage} | {time_1:.3f} | {time_10 / time_1:.1f}× "
                f"| {size_1 / 1e6:.0f} | {size_10 / max(size_1, 1):.1f}× |",
                flush=True,
            )


if __name__ == "__main__":
    main()
