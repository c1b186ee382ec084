"""Show versions, the kernels in use, and what is wrong with the install."""

import argparse
import json
from typing import Any

from gnnops import diagnostics


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 1 if there is a problem."


def run(options: argparse.Namespace) -> int:
    def shown(value: Any) -> str:
        return ", ".join(value) if isinstance(value, list) else str(value)

    report = diagnostics.report()
    lines = (
        f"{name.replace('_', ' '):<20} {shown(value or 'none')}" for name, value in report.items()
    )
    print(json.dumps(report) if options.json else "\n".join(lines))
    return 1 if report["problems"] else 0
