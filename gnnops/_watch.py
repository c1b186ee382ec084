"""What long native work reports to: it shows progress, and refuses work that would not end."""

import os
import time

from gnnops._progress import progress

_HOURS = 1.0
_TRIAL = 3.0  # seconds of work from which its length is estimated


class TooMuchWork(MemoryError):
    """Work of hours. It is a MemoryError, as the same remedy serves: a smaller problem."""


class Report:
    """Native code calls `update` twenty times a second, and stops if that raises."""

    def __init__(self, what: str, total: float) -> None:
        self._what, self._total = what, total
        self._bar = progress(100, what, "%")
        self._percent, self._seconds, self._last = 0, 0.0, time.monotonic()

    def update(self, done: float) -> None:
        percent, now = int(100 * done / self._total), time.monotonic()
        self._bar.update(percent - self._percent)
        on_trial = self._seconds < _TRIAL
        self._seconds += min(now - self._last, 1)  # a longer gap is a suspended process
        self._percent, self._last = percent, now
        if on_trial and self._seconds >= _TRIAL and done > 0:
            require_time(self._what, self._seconds * self._total / done / 3600)

    def close(self) -> None:
        self._bar.__exit__()


def require_time(what: str, hours: float) -> None:
    if hours > float(os.environ.get("GNNOPS_MAX_HOURS", _HOURS)):
        raise TooMuchWork(
            f"{what} would take about {hours:,.1f} hours; use smaller settings or fewer "
            "graphs, or set GNNOPS_MAX_HOURS to the time that you will wait"
        )
