"""Train and test one or more models on the same splits."""

import argparse
import sys
from functools import partial
from typing import Any

from gnnops import data, models, training
from gnnops.cli import inputs
from gnnops.training import distributed, entries, loop, report, splits, tasks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    reading, add = inputs.add_data(parser), parser.add_argument
    add("--model", default="gin", metavar="NAMES",
        help="between commas, each with any options of its own, as in gin,gin:hidden=128,wl-kernel "
        f"(default: gin). The models: {', '.join(entries.NAMES)}")  # fmt: skip
    add(
        "--task", default="graph", choices=entries.SETTINGS, help="what to predict (default: graph)"
    )
    add("--metric", type=str.lower, choices=tasks.METRICS, help="default: by the targets")
    add(
        "--out", metavar="FOLDER", help="keeps models and results; the same command resumes from it"
    )
    add("--plot", metavar="IMAGE", help="draws the comparison, as .png, .svg or .pdf")
    add("--quiet", action="store_true", help="show no progress")

    add = reading.add_argument
    add("--target", metavar="COLUMNS", help="a table's target columns, between commas")
    add("--target-kind", choices=data.TARGET_KINDS, help="default: inferred")
    add("--skip-bad", action="store_true", help="leave out rows that cannot be read, and list them")
    add("--directed", action="store_true", help="take the file's edges as they are listed")
    add("--labels", metavar="FILE", help="for an edge list: a node id and its class on each line")
    add("--normalize", action="store_true", help="in one graph, each node's features sum to 1")
    add("--no-attributes", action="store_true", help="use only the labels of nodes and edges")
    add("--random-features", type=int, metavar="WIDTH", help="in place of the nodes' own")

    add = parser.add_argument_group("splitting").add_argument
    add(
        "--split",
        type=str.lower,
        choices=splits.KINDS,
        help="default: given if there is one, else random",
    )
    add("--folds", type=int, help="cross-validate, with random or scaffold folds")
    for part in ("--validation", "--test"):
        add(part, type=float, metavar="SHARE", help="default: 0.1")
    add("--repeats", type=int, default=1, help="do it all again with the next seeds (default: 1)")
    add("--seed", type=int, default=0, help="sets splits, weights and batches (default: 0)")

    add = parser.add_argument_group("training").add_argument
    flag = partial(add, action="store_true", default=None)
    add("--epochs", type=int, help="default: 100 for graphs, else 200")
    add("--batch-size", type=int, help="over all processes (default: 32)")
    add("--max-cost", type=int, help="the most nodes, tuples or other rows in a batch")
    add("--lr", type=float, help="the peak learning rate (default: 0.001 for graphs, else 0.01)")
    add("--weight-decay", type=float, help="default: 0")
    add("--precision", choices=loop.PRECISIONS, help="of the training passes (default: float32)")
    flag("--compile", help="train under torch.compile")
    add("--feature-dropout", type=float, metavar="RATE", help="of the inputs, for --task node")
    add("--disjoint", type=float, metavar="SHARE", help="links to train on that carry no messages")
    add("--consistency", type=float, metavar="WEIGHT", help="of the consistency loss (default: 0)")
    add("--references", type=int, help="graphs that this loss draws from a batch (default: all)")
    flag("--first-to-last", help="it compares only these layers")

    group = parser.add_argument_group(
        "model options", "Each model takes those that it has. Defaults are in brackets."
    )
    for option, by_model in _model_options().items():
        kind = type(next(iter(by_model.values())))
        how: dict[str, Any] = (
            {"action": argparse.BooleanOptionalAction} if kind is bool else {"type": kind}
        )
        group.add_argument(f"--{option.replace('_', '-')}", **how, help=_list_defaults(by_model))


def _model_options() -> dict[str, dict[str, Any]]:
    """For each option, its default in each model that has it."""
    found: dict[str, dict[str, Any]] = {}
    for name in models.NAMES:
        for option, default in models.defaults(name).items():
            found.setdefault(option, {})[name] = default
    return found


def _list_defaults(by_model: dict[str, Any]) -> str:
    names: dict[Any, list[str]] = {}
    for name, default in by_model.items():
        names.setdefault(default, []).append(name)
    groups = sorted(names.items(), key=lambda item: len(item[1]))
    shown = [f"{', '.join(group)} [{default}]" for default, group in groups]
    if len(by_model) == len(models.NAMES):
        shown[-1] = f"{'others ' if shown[1:] else ''}[{groups[-1][0]}]"
    return "; ".join(shown)


def run(options: argparse.Namespace) -> int:
    given = vars(options)
    names = [*_model_options(), *(name for task in entries.SETTINGS.values() for name in task)]
    names += ["task", "split", "folds", "validation", "test", "repeats", "seed", "metric"]
    chosen = {name: given[name] for name in names if given[name] is not None}
    reading = {
        name: given[name]
        for name in ("directed", "normalize", "no_attributes", "random_features", "seed")
    }
    files = {name: given[name] for name in ("target_kind", "skip_bad", "labels", "features")}
    read = partial(
        inputs.read, options.data, options.task, reading, targets=options.target, **files
    )
    if options.plot:
        report.new_figure(options.plot)

    with distributed.joined(inputs.device(options.device)) as device:
        leader = distributed.is_leader()
        dataset = distributed.in_turn(read)
        inputs.show_notes(dataset.notes if leader else ())
        logged = leader and not (options.quiet or options.json)
        found = training.compare(
            options.model,
            dataset,
            device=device,
            folder=options.out,
            progress=lambda line: print(line, file=sys.stderr, flush=True) if logged else None,
            **chosen,
        )
    if leader:
        inputs.show_notes(found.notes[len(dataset.notes) :])
        print(found.to_json() if options.json else found)
        if options.plot:
            found.plot(options.plot)
    return 1 if found.problems else 0
