"""What each network tells apart on BREC, against the time of its step on ZINC."""

import argparse
import time
from pathlib import Path
from typing import Any

import torch

import gnnops
from benchmarks import graphs
from benchmarks.training import trainer
from gnnops import models, wl
from gnnops.data import Dataset, Loader
from gnnops.nn.calibration import calibrating
from gnnops.training.memory import keep_freed_memory

MODELS = (
    "gin,s4,id-gnn-fast,m1,ngnn:2,ngnn,gnn-ak,ds-gnn,dss-gnn,sun,sswl+:3,sswl+,local-2-fgnn,"
    "drfwl:2,drfwl,i2-gnn,delta-2-lgnn,ppgn"
)


def step_seconds(name: str, options: dict[str, Any], data: Dataset) -> float:
    """Four layers of 64, with the batch and its plans made within the time."""
    model = models.create(name, data, hidden=64, layers=4, **options)
    loader = Loader(model.prepare(data), len(data))
    run, times = trainer(model, lambda: loader), []
    for _ in range(5):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def network_separates(name: str, options: dict[str, Any], pairs: Dataset, depth: int) -> set[int]:
    """With random weights, and each normalisation measured on the pair and a few other graphs."""
    torch.manual_seed(0)
    model, found = models.create(name, pairs, hidden=16, layers=depth, **options).double(), set()
    for number in range(len(pairs) // 2):
        pair = pairs[2 * number : 2 * number + 2]
        with calibrating(model):
            model(pairs[[2 * number, 0, 2, 4]].whole)
        if wl.compare(pair, [], networks={name: model}).separated(name):
            found.add(number)
    return found


def plot(points: dict[str, tuple[float, int]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 5), layout="constrained")
    axes = figure.subplots()
    axes.set(xscale="log", xlabel="milliseconds for a training step on 128 ZINC molecules")
    axes.set(ylabel="BREC pairs that the model's bound tells apart, of 400")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" * (f"{x:g}"[0] in "25"))
    blind = [f"{label} ({1e3 * t:.0f} ms)" for label, (t, count) in points.items() if not count]
    axes.set_title(f"Not shown, as they tell none apart: {', '.join(blind)}" * bool(blind), size=9)
    for label, (seconds, count) in points.items():
        if count:
            axes.plot(1e3 * seconds, count, "o", color="tab:blue")
            where = 1e3 * seconds, count
            axes.annotate(label, where, (2, 4), textcoords="offset points", size=8, rotation=35)
    axes.margins(0.1, 0.15)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.power", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="a folder with brec.g6 and ZINC12k.csv.gz")
    add("--models", default=MODELS, help="NAME or NAME:HOPS, between commas")
    add("--depth", type=int, help="also run each network, with random weights and these layers")
    add("--plot", type=Path, help="an image file")
    options = parser.parse_args()

    keep_freed_memory()
    pairs = gnnops.data.load(next(options.data.rglob("brec.g6")))
    molecules = graphs.dataset("zinc", options.data)[:128].with_schema(classes=(0, 1), outputs=2)
    molecules, points = molecules.with_field("y", torch.arange(128) % 2, "graph"), {}
    for name, _, hops in (one.partition(":") for one in options.models.split(",")):
        chosen, suffix = ({"hops": int(hops)}, f":hops={hops}") if hops else ({}, "")
        (row,) = wl.compare(pairs, [models.BOUNDS[name] + suffix], pairs=True).rows
        bound = {pair for pair, found in enumerate(row.rounds) if found is not None}
        points[name + suffix] = seconds, _ = step_seconds(name, chosen, molecules), len(bound)
        line = f"{name + suffix}: {1e3 * seconds:.0f} ms; the bound tells {len(bound)} apart"
        if options.depth:
            found = network_separates(name, chosen, pairs, options.depth)
            line += f", the network {len(found & bound)} of them and {len(found - bound)} others"
        print(line, flush=True)
    if options.plot:
        plot(points, options.plot)


if __name__ == "__main__":
    main()
