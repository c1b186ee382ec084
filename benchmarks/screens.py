"""The command on large inputs: a screen of SMILES, folds in parallel, and a mapped data set."""

import argparse
import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch

import gnnops


def measured(*arguments: object, **environment: str) -> tuple[str, float, float, float]:
    """What the command prints, its seconds, and in MB the peaks of all its processes together: of
    their memory, with shared pages counted once, and of that part which maps no file."""
    command = [sys.executable, "-m", "gnnops", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as out:
        start, peaks = time.perf_counter(), [0, 0]
        process = psutil.Popen(command, stdout=out, env=os.environ | environment)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, OSError):
                family = [process, *process.children(recursive=True)]
                rollups = [
                    Path(f"/proc/{one.pid}/smaps_rollup").read_text().split() for one in family
                ]
                sums = (
                    sum(int(own[own.index(key) + 1]) for own in rollups if own)
                    for key in ("Pss:", "Pss_Anon:")
                )
                peaks = list(map(max, peaks, sums))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.5)
        if process.wait():
            raise subprocess.CalledProcessError(process.wait(), command)
        out.seek(0)
        return out.read(), time.perf_counter() - start, peaks[0] * 1024e-6, peaks[1] * 1024e-6


def screen(model: Path, molecules: Path, count: int, folder: Path) -> None:
    """The file's SMILES, again and again. Nothing is cached, so a repeat costs as much."""
    smiles = itertools.cycle(gnnops.data.load(molecules, targets=[], skip_bad=True).origin.names)
    rows = (f"m{number},{next(smiles)}\n" for number in range(count))
    with (folder / "screen.csv").open("w") as file:
        file.writelines(itertools.chain(["id,smiles\n"], rows))
    _, seconds, peak, _ = measured(
        "predict", model, folder / "screen.csv", "--out", folder / "out.csv"
    )
    print(f"{count:,} SMILES: {seconds:.0f} s, {count / seconds:,.0f} a second, {peak:,.0f} MB")


def jobs(data: str, epochs: int) -> None:
    command = "train", data, "--model=gin", "--folds=10", f"--epochs={epochs}", "--json"
    one, two = measured(*command, OMP_NUM_THREADS="1"), measured(*command, "--jobs=2")
    scores = [
        [run["scores"] for run in json.loads(own[0])["models"][0]["runs"]] for own in (one, two)
    ]
    print(f"{one[1]:.1f} s alone, {two[1]:.1f} s with two jobs; equal: {scores[0] == scores[1]}")


def mapped(count: int, folder: Path) -> None:
    """Generated molecules, saved in parts that draw on 20,000 of them."""
    drawn = gnnops.data.generators.motifs(20_000)
    sizes = map(len, torch.arange(count).split(100_000))
    gnnops.data.save((drawn[torch.randint(len(drawn), (size,))] for size in sizes), folder / "set")
    stored, start = (
        sum(path.stat().st_size for path in (folder / "set").iterdir()),
        time.perf_counter(),
    )
    data = gnnops.data.load(folder / "set")
    print(f"{data}: {stored / 1e9:.1f} GB, opened in {time.perf_counter() - start:.2f} s")
    options = (
        "--model=gin",
        "--hidden=16",
        "--layers=2",
        "--epochs=1",
        "--batch-size=512",
        "--quiet",
    )
    printed, seconds, _, private = measured("train", folder / "set", *options)
    print(f"{printed}one epoch: {seconds:.0f} s, {private:,.0f} MB apart from the mapping")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.screens", description=__doc__)
    parser.add_argument("--screen", nargs=2, type=Path, metavar=("MODEL", "SMILES"))
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the screen (%(default)s)")
    parser.add_argument("--jobs", metavar="DATA", help="train ten folds of this")
    parser.add_argument("--epochs", type=int, default=10, help="of each fold (%(default)s)")
    parser.add_argument("--mapped", type=int, metavar="GRAPHS", help="save and train on so many")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.screen:
            screen(*options.screen, options.rows, Path(folder))
        if options.jobs:
            jobs(options.jobs, options.epochs)
        if options.mapped:
            mapped(options.mapped, Path(folder))


if __name__ == "__main__":
    main()
