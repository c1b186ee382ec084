"""Show which exact methods tell graphs apart, and in which round."""

import argparse
import dataclasses
import json
import re

from gnnops import data, training, wl
from gnnops.cli import inputs
from gnnops.wl.comparison import METHODS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="data sets, or several files of one graph each")
    add("--methods", default=",".join(METHODS), help="between commas (default: %(default)s)")
    add("--pairs", action="store_true", help="compare graphs 0 and 1, 2 and 3, and so on")
    add("--pair", type=int, nargs=2, metavar=("I", "J"), help="compare these two, counted from 0")
    add("--group", action="append", default=[], type=_group, metavar="NAME=0:60+90:100",
        help="a column for these half-open ranges of pairs; may be repeated")  # fmt: skip
    add("--train", metavar="NAMES", help="also train these networks on each pair, as BREC does")
    add("--draw", metavar="IMAGE", help="draw a pair with the first method's colours")
    inputs.add_reading(parser, "target", "target-kind", "columns", "skip-bad", "directed")


def _group(text: str) -> tuple[str, list[int]]:
    if not re.fullmatch(r".+=\d{1,7}:\d{1,7}(\+\d{1,7}:\d{1,7})*", text):
        raise argparse.ArgumentTypeError("expected NAME=FIRST:END, with further ranges after +")
    name, ranges = text.rsplit("=", 1)
    return name, [i for part in ranges.split("+") for i in range(*map(int, part.split(":")))]


def run(options: argparse.Namespace) -> int:
    sets = {file: inputs.read(file, "graph", options) for file in options.files}
    if len(options.files) > 1 and all(len(found) == 1 for found in sets.values()):
        sets = {" and ".join(options.files): data.join(*(sets[file] for file in options.files))}
    if options.pair:
        sets = {file: found[options.pair] for file, found in sets.items()}
    methods = [name.strip() for name in options.methods.split(",")]
    if options.draw:
        if len(sets) > 1 or len(next(iter(sets.values()))) != 2:
            raise ValueError("--draw takes one pair; choose it with --pair I J")
        wl.draw_pair(next(iter(sets.values())), options.draw, methods[0])
    pairs, groups = options.pairs or bool(options.group or options.train), dict(options.group)
    tables = {
        file: wl.compare(found, methods, pairs=pairs, groups=groups) for file, found in sets.items()
    }
    for file, table in tables.items() if options.train else ():
        table.rows += training.train_apart(options.train, sets[file], table.pairs or [])
    text = "\n\n".join(f"{file}\n{table}" for file, table in tables.items())
    print(json.dumps({"files": tables}, default=dataclasses.asdict) if options.json else text)
    return 0
