"""The `gnnops` command: argument parsing and printing only."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from gnnops._version import __version__
from gnnops.cli import compare, info, predict, train
from gnnops.models.records import import_code
from gnnops.training.memory import keep_freed_memory

_COMMANDS = {"train": train, "predict": predict, "compare": compare, "info": info}
_EXPECTED = ValueError, IndexError, MemoryError, RuntimeError, OSError, ModuleNotFoundError


def new_parser(named: str = "") -> argparse.ArgumentParser:
    """`named` is what `train --model` says."""
    parser = argparse.ArgumentParser(
        prog="gnnops", description="Train, compare and use graph networks that see more than 1-WL."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        about: Any = {"help": module.__doc__, "description": module.__doc__}
        about["formatter_class"] = partial(argparse.HelpFormatter, max_help_position=28, width=100)
        subparser = commands.add_parser(name, add_help=module is not train, **about)
        train.add_arguments(subparser, named) if module is train else module.add_arguments(
            subparser
        )
        _add_common(subparser, imports=name in ("train", "predict"))
        subparser.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def _add_common(parser: argparse.ArgumentParser, imports: bool) -> None:
    parser.add_argument("--debug", action="store_true", help="show the traceback of a fault")
    if imports:
        meaning = "a module or .py file that registers models of your own"
        parser.add_argument(
            "--import", dest="modules", action="append", default=[], metavar="MODULE", help=meaning
        )


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # the process is ours
        gc.freeze()  # or each full collection, and the exit, would walk all of PyTorch
        keep_freed_memory()
    # The user's code comes first, as its models have flags of their own.
    first = argparse.ArgumentParser(prog="gnnops", add_help=False, allow_abbrev=False)
    first.add_argument("--model", default="")
    _add_common(first, imports=True)
    early, rest = first.parse_known_args(arguments)
    searched = list(sys.path)
    try:
        if early.modules or ":" in early.model:
            sys.path.append(os.getcwd())
        for module in early.modules:
            import_code(module)
        options = new_parser(early.model if rest[:1] == ["train"] else "").parse_args(arguments)
        return _COMMANDS[options.command].run(options)
    except BrokenPipeError:  # the reader, such as `head`, has enough
        return 141
    except Exception as error:
        if early.debug:
            raise
        cause = " ".join(str(error).split())
        if not (cause and isinstance(error, _EXPECTED)):
            cause = f"{type(error).__name__}: {cause}; --debug shows where"
        print(f"gnnops: {cause}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        sys.path[:] = searched
