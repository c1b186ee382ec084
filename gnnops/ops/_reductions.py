"""The names of reductions, and the codes that kernels take (`Reduce` in csrc/common/types.h).

No schema has a string: the stable ABI's headers leak a copy of each one, on every call.
"""

SUM, MEAN, MAX, MIN = range(4)
NAMES = ("sum", "mean", "max", "min")
_CODES = {"sum": SUM, "add": SUM, "mean": MEAN, "max": MAX, "amax": MAX, "min": MIN, "amin": MIN}


def reduction(name: str, argument: str = "reduce") -> int:
    if isinstance(name, str) and name in _CODES:
        return _CODES[name]
    raise ValueError(f"{argument} must be 'sum', 'add', 'mean', 'max' or 'min', not {name!r}")


def is_mean(name: str) -> bool:
    """For ops that only sum or average."""
    if name not in ("sum", "add", "mean"):
        raise ValueError(f"reduce must be 'sum', 'add' or 'mean', not {name!r}")
    return name == "mean"
