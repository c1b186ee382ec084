"""What the caller of `load` asks of a reader."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gnnops.data.dataset import Schema
from gnnops.data.errors import DataError
from gnnops.data.records import listing

TARGET_KINDS = ("classes", "multilabel", "regression")


@dataclass(frozen=True)
class Request:
    """The arguments of `load`. `skip_bad` is None where no row can be left out."""

    directed: bool = False
    targets: str | Sequence[str] | None = None
    target_kind: str | None = None
    skip_bad: bool | None = None
    like: Schema | None = None

    def __post_init__(self) -> None:
        if self.target_kind not in (None, *TARGET_KINDS):
            kinds = ", ".join(TARGET_KINDS)
            raise ValueError(f"target_kind must be one of {kinds}, not {self.target_kind!r}")
        if not (self.like is None or isinstance(self.like, Schema)):
            raise TypeError(f"like must be a Schema, not {type(self.like).__name__}")

    def require_undirected(self, where: object) -> None:
        if self.directed:
            raise DataError(f"{where}: this format holds undirected graphs only")

    def settle(self, where: str, problems: Mapping[int, str], total: int, unit: str) -> list[str]:
        """Raises for rows that cannot be read, or gives the note that they are left out."""
        if not problems:
            return []
        first = "; ".join(problems[row] for row in sorted(problems)[:3])
        count = f"{len(problems):,} of {total:,} {unit}"
        if self.skip_bad and len(problems) < total:
            lines = listing([problems[row].split(": ")[0] for row in sorted(problems)], 10)
            return [f"left out {count} that cannot be read ({lines}); {problems[min(problems)]}"]
        can_skip = self.skip_bad is False and len(problems) < total
        advice = "; skip_bad=True (--skip-bad) leaves them out" if can_skip else ""
        raise DataError(f"{where}: {count} cannot be read: {first}{advice}")
