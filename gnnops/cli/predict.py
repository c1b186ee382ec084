"""Predict with a saved model: a CSV row for each graph, node or pair of the input."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gnnops import data, training
from gnnops._writing import writing
from gnnops.cli import inputs
from gnnops.training.inference.table import csv_texts, json_texts

_MOST_DRAWN = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("saved", metavar="MODEL", help="a saved model, or a folder of its runs, which are averaged")
    inputs.add_data(parser, "a file, a folder, a name such as NCI1, or one SMILES")
    inputs.add_reading(parser, "features", "columns")
    add("--pairs", metavar="FILE", help="for a link model: two node ids on each line")
    add("--explain", action="store_true", help="add a weight for each node of each graph")
    add("--target", metavar="NAME", help="the class or the target that is explained")
    add("--draw", metavar="FOLDER", help="explain, and draw each graph with its weights there")
    add("--model", metavar="MODULE:CLASS", help="the code of a model of your own")
    add("--out", metavar="FILE", help="a new file to write, in place of standard output")
    add("--seed", type=int, default=0, help="for models that sample (default: 0)")


def run(options: argparse.Namespace) -> int:
    for path in (Path(name) for name in (options.out, options.draw) if name):
        if path.exists() and not (
            path.is_dir() and str(path) != options.out and not any(path.iterdir())
        ):
            raise FileExistsError(f"{path}: it exists already; remove it, or choose another name")
    explained = bool(options.explain or options.draw)
    if options.target is not None and not explained:
        raise ValueError("--target chooses what is explained, so it goes with --explain")
    models = training.load_all(options.saved, inputs.device(options.device), options.model)
    task, schema = models[0].task, models[0].schema
    asked: dict[str, Any] = {"seed": options.seed, "similarity": True}
    asked["explain"] = explained and (True if options.target is None else options.target)
    chunks: Iterable[training.Predictions]
    if task == "graph" and not (options.pairs or options.features or options.draw):
        chunks = training.predictions_in_chunks(models, options.data, options.columns, **asked)
    else:
        pairs = options.pairs and data.load_pairs(options.pairs, options.columns, schema)
        options.skip_bad, options.columns = task == "graph", None if pairs else options.columns
        options.target = None
        dataset = inputs.read(options.data, task, options, like=schema)
        if options.draw and len(dataset) > _MOST_DRAWN:
            raise ValueError(f"--draw takes {_MOST_DRAWN:,} graphs at most, not {len(dataset):,}")
        chunks = [table := training.predictions(models, dataset, pairs, **asked)]
        if options.draw:
            _draw(dataset, table, Path(options.draw))
    texts = (json_texts if options.json else csv_texts)(_with_notes_shown(chunks))
    if options.out:
        with writing(Path(options.out), replace=False) as file:
            file.writelines(text.encode() for text in texts)
    else:
        for text in texts:
            sys.stdout.write(text)
    return 0


def _with_notes_shown(chunks: Iterable[training.Predictions]) -> Iterator[training.Predictions]:
    for chunk in chunks:
        inputs.show_notes(chunk.notes)
        yield chunk


def _draw(dataset: data.Dataset, table: training.Predictions, folder: Path) -> None:
    """Each picture is named by the number of its row in the table, from 1."""
    rows, column = (
        dataset.field("row"),
        len(table.columns) - 1 - table.columns[::-1].index("weights"),
    )
    for graph, row in enumerate(range(len(dataset)) if rows is None else rows.tolist()):
        if (weights := table.rows[row][column]) is not None:
            training.draw_explanation(dataset, graph, weights, folder / f"{row + 1}.png")
