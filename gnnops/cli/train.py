"""Train and test one or more models on the same splits."""

import argparse
import sys
import textwrap
from typing import Any

from gnnops import plot, training
from gnnops._progress import is_watched
from gnnops.cli import inputs
from gnnops.models.classical.candidates import MODELS
from gnnops.models.options import SYNONYMS, Option
from gnnops.models.records import RECORDS, record_of
from gnnops.training import distributed, splits, tasks
from gnnops.training.experiments import entries

# The others are shown by --help-all.
_USUAL = {
    *("help", "data", "model", "task", "metric", "out", "plot", "json", "help_all"),
    *("target", "skip_bad", "labels", "features", "split", "folds", "repeats", "seed"),
    *("epochs", "batch_size", "lr", "init", "jobs"),
    *("hidden", "layers"),
}
_DEFAULT = "gsn+"
_PYTHON_ONLY = ("schedule_steps",)
_COMPARE = ("task", "split", "folds", "validation", "test", "repeats", "seed", "metric", "positive")


class _Help(argparse.Action):
    def __call__(self, parser: Any, *_: Any) -> None:
        for action in parser._actions:
            if self.dest == "help" and action.dest not in parser.get_default("usual"):
                action.help = argparse.SUPPRESS
            elif self.dest != "help" or action.dest in ("epochs", "batch_size"):
                action.help += getattr(action, "details", "")
        names = textwrap.fill(
            f"models: {', '.join([*RECORDS, *MODELS])}", 100, break_on_hyphens=False
        )
        print(parser.format_help() + "\n" + names)
        parser.exit()


def add_arguments(parser: Any, named: str = "") -> None:
    """`named` is what --model says, whose own models bring their own flags."""
    parser.usage, add = "gnnops train DATA [--model NAMES] [options]", parser.add_argument
    add("-h", "--help", action=_Help, nargs=0, help="show the usual options")
    add("--help-all", action=_Help, nargs=0, help="show all options, and the models that have each")
    inputs.add_data(parser)
    add("--model", default=_DEFAULT, metavar="NAMES",
        help="such as gin:hidden=128,wl-kernel or my_file.py:Class (default: gsn+)")  # fmt: skip
    add("--task", default="graph", choices=entries.SETTINGS, metavar="TASK",
        help="what to predict: graph (default), node or link")  # fmt: skip
    add("--metric", type=str.lower, choices=tasks.METRICS, metavar="NAME",
        help=f"what chooses the epoch: {', '.join(tasks.METRICS)}")  # fmt: skip
    add("--positive", metavar="CLASS", help="which of two classes AP is of (default: the rarer)")
    add("--out", metavar="FOLDER", help="keeps models and results; the same command resumes there")
    add("--plot", metavar="IMAGE", help="draws the comparison, as .png, .svg or .pdf")
    add("--init", metavar="MODEL", help="start from a saved model, on these targets")
    add("--jobs", type=int, default=1, metavar="N", help="train N runs at once (default: 1)")
    add("--quiet", action="store_true", help="show no progress")
    inputs.add_reading(parser.add_argument_group("reading the data"), *inputs.READING)

    add = parser.add_argument_group("splitting").add_argument
    add("--split", type=str.lower, choices=splits.KINDS, metavar="KIND",
        help=f"{', '.join(splits.KINDS)} (default: given, else random)")  # fmt: skip
    add("--folds", type=int, metavar="K", help="test each graph once, in K folds")
    for part in ("validation", "test"):
        add(f"--{part}", type=float, metavar="SHARE", help=f"the {part} part's (default: 0.1)")
    add("--repeats", type=int, default=1, metavar="N", help="do it all N times, with new seeds")
    add("--seed", type=int, default=0, metavar="N", help="sets splits, weights and batches")

    settings = {
        task: {k: v for k, v in one.items() if k not in _PYTHON_ONLY}
        for task, one in entries.SETTINGS.items()
    }
    asked = [name for name, _ in map(entries.split_label, entries.labels_of(named))]
    records = [record_of(name) for name in asked if name not in MODELS]
    own = {key for record in records if not record.is_built_in for key in record.options}
    by_model = {record.name: record.options for record in (*RECORDS.values(), *records)}
    shared = _add_options(parser, "training", settings, own)
    shared += _add_options(parser, "models (each takes those that it has)", by_model, own)
    parser.set_defaults(shared=shared, usual=_USUAL | own, named=named)


def _add_options(
    parser: Any, title: str, owners: dict[str, dict[str, Option]], own: set[str]
) -> list[str]:
    group, added = parser.add_argument_group(title), []
    for name in dict.fromkeys(name for one in owners.values() for name in one):
        having = {owner: one[name] for owner, one in owners.items() if name in one}
        option, by_default = list(having.values())[-1 if name in own else 0], dict[str, Any]()
        for owner, one in having.items():
            by_default.setdefault(str(one.default), []).append(owner)
        words = [name, *(word for word, usual in SYNONYMS.items() if usual == name)]
        how: dict[str, Any] = {
            "type": _parser_of(option),
            "metavar": _METAVARS.get(option.kind, "VALUE"),
        }
        how = {"action": argparse.BooleanOptionalAction} if option.kind is bool else how
        how["default"] = argparse.SUPPRESS  # as none may be given
        meaning = (option.meaning or "an option of your model").rstrip(".").replace("%", "%%")
        try:
            action = group.add_argument(
                *(f"--{word.replace('_', '-')}" for word in words), **how, help=meaning
            )
        except argparse.ArgumentError:  # the command's own flag; the model's is set after a colon
            continue
        lists = (f"{', '.join(names)}: {default}" for default, names in by_default.items())
        alike = len(having) == len(owners) and len(by_default) == 1
        action.details = f" [{option.default if alike else '; '.join(lists)}]".replace("%", "%%")
        added.append(name)
    return added


_METAVARS: dict[Any, str] = {int: "N", float: "X", str: "TEXT"}


def _parser_of(option: Option) -> Any:
    def parse(text: str) -> Any:
        try:
            return option.parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse


def run(options: argparse.Namespace) -> int:
    given = vars(options)
    chosen = {name: given[name] for name in _COMPARE if given[name] is not None}
    chosen |= {name: given[name] for name in options.shared if name in given}
    chosen |= {"jobs": options.jobs, "init": options.init and training.load_all(options.init)}
    names = (
        None if options.init and not options.named and options.model == _DEFAULT else options.model
    )
    for model in (chosen["init"] or [])[:1]:  # it needs the numbers that it read of a whole graph
        roles = model.reading.get("columns", ())
        needed = [f"{name}={role}" for name, role in roles if role == "attribute"]
        options.columns = ",".join(filter(None, [*needed, options.columns])) or None
    if options.plot:
        plot.new_figure(options.plot)
    with distributed.joined(inputs.device(options.device)) as device:
        leader = distributed.is_leader()
        dataset = distributed.in_turn(lambda: inputs.read(options.data, options.task, options))
        inputs.show_notes(dataset.notes if leader else ())
        shown: Any = leader and not options.quiet and (is_watched() or (not options.json and _log))
        found = training.compare(
            names, dataset, device=device, folder=options.out, progress=shown, **chosen
        )
    if leader:
        inputs.show_notes(found.notes[len(dataset.notes) :])
        print(found.to_json() if options.json else found)
        if options.plot:
            found.plot(options.plot)
    return 1 if found.problems else 0


def _log(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
