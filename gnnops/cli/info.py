"""Show versions, the kernels in use, and what is wrong with the install."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from gnnops import diagnostics


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 1 if there is a problem."
    meaning = "also compare each family of ops, on each device, with plain PyTorch"
    parser.add_argument("--check", action="store_true", help=meaning)


def run(options: argparse.Namespace) -> int:
    report = diagnostics.report(options.check)
    print(json.dumps(report) if options.json else "\n".join(_lines(report)))
    return 1 if report["problems"] else 0


def _lines(report: dict[str, Any]) -> Iterator[str]:
    for name, value in report.items():
        if name != "checks":
            shown = ", ".join(value) if isinstance(value, list) else value
            yield f"{name.replace('_', ' '):<20} {shown or 'none'}"
    for device, families in report.get("checks", {}).items():
        dtypes = next(iter(families.values()))
        yield f"\n{f'errors on {device}':<20}" + "".join(f"{dtype:>10}" for dtype in dtypes)
        for family, errors in families.items():
            cells = ("failed" if error is None else f"{error:.0e}" for error in errors.values())
            yield f"{family:<20}" + "".join(f"{cell:>10}" for cell in cells)
