"""Progress on standard error, in a terminal or a notebook."""

import multiprocessing
import sys
import time
from importlib import import_module
from typing import Any


def is_watched() -> bool:
    """Whether a person sees standard error as it is written."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class progress:
    """A context with a bar that estimates the time left, once the work has taken `delay` seconds.

    Where standard error is a file or a pipe, a line is written every half minute instead.
    """

    def __init__(
        self, total: float | None, what: str, unit: str, *, shown: bool = True, delay: float = 2
    ) -> None:
        self._options: dict[str, Any] = {"total": total, "desc": what, "unit": f" {unit}"}
        shown = shown and multiprocessing.parent_process() is None  # a worker's would clash
        self._due = time.monotonic() + delay if shown else float("inf")
        self.status = ""  # shown after the estimate
        self._done: float = 0
        self._bar: Any = None

    def __enter__(self) -> "progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def update(self, steps: float = 1) -> None:
        self._done += steps
        if self._bar is not None:
            self._bar.set_postfix_str(self.status, refresh=False)
            self._bar.update(steps)
        elif time.monotonic() >= self._due:
            self._bar = import_module("tqdm").tqdm(
                initial=self._done,
                postfix=self.status,
                leave=False,
                mininterval=0.1 if is_watched() else 30,
                maxinterval=60,
                **self._options,
            )
