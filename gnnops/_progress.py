"""Progress on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_REWIND = "\r\033[K"


@contextmanager
def progress(
    shown: bool = True, logged: bool = False, delay: float = 2
) -> Iterator[Callable[[str], None]]:
    """Yields a function that shows a line, once the work has taken `delay` seconds.

    On a terminal, each line replaces the last. Elsewhere they are printed only if `logged`.
    """
    terminal, start, dirty = sys.stderr.isatty(), time.monotonic(), False

    def show(line: str) -> None:
        nonlocal dirty
        if shown and (terminal or logged) and time.monotonic() >= start + delay:
            print(_REWIND + line if terminal else f"{line}\n", end="", file=sys.stderr, flush=True)
            dirty = terminal

    try:
        yield show
    finally:
        if dirty:
            print(_REWIND, end="", file=sys.stderr, flush=True)
