"""Predict with a saved model: a CSV row for each graph, node or pair of the input."""

import argparse
import dataclasses
from pathlib import Path

from gnnops import data, training
from gnnops._writing import write_file
from gnnops.cli import inputs
from gnnops.training.store.files import as_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("saved", metavar="MODEL", help="a saved model, or a folder of its runs, which are averaged")
    inputs.add_data(parser)
    inputs.add_reading(parser, "features", "columns")
    add("--pairs", metavar="FILE", help="for a link model: two node ids on each line")
    add("--model", metavar="MODULE:CLASS", help="the code of a model of your own")
    add("--out", metavar="FILE", help="a new file to write, in place of standard output")
    add("--seed", type=int, default=0, help="for models that sample (default: 0)")


def run(options: argparse.Namespace) -> int:
    if options.out and Path(options.out).exists():
        raise FileExistsError(
            f"{options.out}: it exists already; remove it, or choose another name"
        )
    models = training.load_all(options.saved, inputs.device(options.device), options.model)
    task, schema = models[0].task, models[0].schema
    pairs = options.pairs and data.load_pairs(options.pairs, options.columns, schema)
    options.skip_bad, options.columns = task == "graph", None if pairs else options.columns
    dataset = inputs.read(options.data, task, options, like=schema)
    found = training.predictions(models, dataset, pairs, options.seed)
    inputs.show_notes(found.notes)
    text = as_json(dataclasses.asdict(found)) + "\n" if options.json else found.to_csv()
    if options.out:
        write_file(Path(options.out), text.encode(), replace=False)
    else:
        print(text, end="")
    return 0
