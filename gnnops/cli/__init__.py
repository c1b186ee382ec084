"""The `gnnops` command: argument parsing and printing only."""

import argparse
import gc
import sys
from collections.abc import Sequence

from gnnops._version import __version__
from gnnops.cli import compare, info, predict, train
from gnnops.training.memory import keep_freed_memory

_COMMANDS = {"train": train, "predict": predict, "compare": compare, "info": info}
_FAULTS = ValueError, IndexError, MemoryError, RuntimeError, OSError, ModuleNotFoundError


def new_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gnnops",
        description="Train, compare and use graph networks that see more than 1-WL.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        subparser = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(subparser)
        subparser.add_argument("--json", action="store_true", help="print one JSON object")
        subparser.add_argument("--debug", action="store_true", help="show the traceback of a fault")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # the process is ours
        gc.freeze()  # or each full collection, and the exit, would walk all of PyTorch
        keep_freed_memory()
    options = new_parser().parse_args(arguments)
    try:
        return _COMMANDS[options.command].run(options)
    except BrokenPipeError:  # the reader, such as `head`, has enough
        return 141
    except _FAULTS as error:
        if options.debug:
            raise
        print(f"gnnops: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
