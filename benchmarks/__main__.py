"""Checks that gnnops and its peers agree, then times them interleaved in one process."""

import argparse
import json
import re
import warnings
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import torch

from benchmarks import report
from benchmarks.harness import Machine, Settings, measure

FAMILIES = [
    "aggregate",
    "scatter",
    "drop_in",
    "plan",
    "dense",
    "gin",
    "layers",
    "pyg_layers",
    "pyg_models",
    "tuples",
    "hops",
    "marked",
    "marked_models",
    "ego",
    "autobahn",
    "topology",
    "consistency",
    "exact",
    "graph_kernels",
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("families", nargs="*", metavar="FAMILY", help=f"{', '.join(FAMILIES)} (default: all)")
    add("--device", default="cpu", type=torch.device)
    add("--dtype", default="float32", choices=["float64", "float32", "float16", "bfloat16"])
    add("--widths", default=[16, 37, 64, 256], type=int, nargs="+")
    add("--data", type=Path, help="a folder with the real data sets (default: generated graphs)")
    add("--large", type=float, help="scales the cases sized for a GPU (default: 1 there, else 0)")
    add("--only", default="", metavar="REGEX", help="the cases to run, by name")
    add("--skip", default="$^", metavar="REGEX", help="peers to leave out, such as 'compiled'")
    add("--threads", type=int, help="(default: PyTorch's choice)")
    add("--seconds", default=1.0, type=float, help="time for each case, after three rounds")
    add("--verbose", action="store_true", help="show the time of every contender")
    add("--out", type=Path, help="append each result to this file, as a line of JSON")
    options = parser.parse_args()
    if unknown := set(options.families) - set(FAMILIES):
        parser.error(f"unknown family {unknown.pop()}")

    torch.set_num_threads(options.threads or torch.get_num_threads())
    warnings.filterwarnings("ignore", "Sparse .*")
    large = float(options.device.type == "cuda") if options.large is None else options.large
    dtype = getattr(torch, options.dtype)
    settings = Settings(options.device, dtype, options.widths, options.data, large)
    machine = Machine.measure(settings)
    print(report.heading(machine, settings))
    results = []
    for family in options.families or FAMILIES:
        for case in import_module(f"benchmarks.{family}").cases(settings):
            if not re.search(options.only, case.name):
                continue
            results.append(measure(case, settings, machine, options.seconds, options.skip))
            print(report.row(results[-1], options.verbose), flush=True)
            if options.out:
                with options.out.open("a") as file:
                    print(json.dumps(asdict(results[-1])), file=file)
    print(report.summary(results))


if __name__ == "__main__":
    main()
