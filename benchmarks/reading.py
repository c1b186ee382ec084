"""The time of reading node and edge tables, and SMILES on one core and on all."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import gnnops
from benchmarks import graphs


def _write_tables(data: gnnops.data.Dataset, folder: Path, ids: str) -> None:
    whole = data.whole
    graph, node = whole.batch.numpy(), np.arange(whole.num_nodes)
    firsts = whole.ptr[:-1].numpy()
    node = node if ids == "numbered throughout" else node - firsts[graph]
    if ids == "named":
        graph, node = np.char.add("mol", graph.astype(str)), np.char.add("n", node.astype(str))
    source, target = whole.edge_index[:, whole.edge_index.diff(dim=0)[0] > 0].numpy()
    tables = {
        "nodes": {"graph": graph, "node": node, "label": whole.node_label[:, 0].numpy()},
        "edges": {"graph": graph[source], "source": node[source], "target": node[target]},
        "graphs": {"graph": graph[firsts], "y": whole.y.numpy()},
    }
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(folder / f"{name}.csv", index=False)


def _seconds(source: Path, rounds: int) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        gnnops.data.load(source, skip_bad=True)
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reading", description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with NCI1.zip (default: generated)")
    parser.add_argument("--smiles", type=Path, help="a table of SMILES")
    parser.add_argument("--rounds", default=3, type=int)
    options = parser.parse_args()

    data = graphs.dataset("molecules", options.data)
    data = data[torch.arange(len(data)).repeat(10)]
    for ids in ("numbered in each graph", "numbered throughout", "named"):
        with tempfile.TemporaryDirectory() as folder:
            _write_tables(data, Path(folder), ids)
            seconds = _seconds(Path(folder), options.rounds)
            print(f"{len(data):,} graphs, nodes {ids}: {seconds:.2f} s")
    for threads in (torch.get_num_threads(), 1) if options.smiles else ():
        torch.set_num_threads(threads)
        print(f"{options.smiles.name}, {threads} core(s): {_seconds(options.smiles, 1):.2f} s")


if __name__ == "__main__":
    main()
