"""Predict with a saved model: a CSV row for each graph, node or pair of the input."""

import argparse
import dataclasses
from pathlib import Path

from gnnops import data, training
from gnnops.cli import inputs
from gnnops.training import storage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a saved model, or a folder of its runs, which are averaged")
    inputs.add_data(parser).add_argument(
        "--pairs", metavar="FILE", help="for a link model: two node ids on each line"
    )
    add("--out", metavar="FILE", help="a new file to write, in place of standard output")
    add("--seed", type=int, default=0, help="for models that sample (default: 0)")


def run(options: argparse.Namespace) -> int:
    if options.out and Path(options.out).exists():
        raise FileExistsError(
            f"{options.out}: it exists already; remove it, or choose another name"
        )
    models = training.load_all(options.model, inputs.device(options.device))
    task, schema, reading = models[0].task, models[0].schema, models[0].reading
    dataset = inputs.read(
        options.data,
        task,
        reading,
        like=schema,
        features=options.features,
        skip_bad=task == "graph",
    )
    pairs = None if options.pairs is None else data.load_pairs(options.pairs)
    found = training.predictions(models, dataset, pairs, options.seed)
    inputs.show_notes(found.notes + [f"the mean of {len(models)} runs"] * (len(models) > 1))
    text = storage.as_json(dataclasses.asdict(found)) + "\n" if options.json else found.to_csv()
    if options.out:
        storage.write_file(Path(options.out), text.encode())
    else:
        print(text, end="")
    return 0
