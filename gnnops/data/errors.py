"""The error of every reader, and the pieces of its messages."""

from collections.abc import Sequence
from typing import Any


class DataError(ValueError):
    """Data that cannot be read or used. The message is one line: where, and why."""


def require_one_graph(where: object, count: int) -> None:
    if count != 1:
        raise DataError(f"{where}: node and link tasks take one graph, not {count}")


def listing(items: Sequence[Any], most: int = 20) -> str:
    shown = ", ".join(" ".join(str(item).split()) for item in items[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


def describe(name: str, value: Any, fault: str | None) -> str:
    if value is None:
        return f"{name} is missing"
    return f"{name} is {value[:40] if isinstance(value, str) else value!r}, {fault}"
