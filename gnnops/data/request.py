"""What the caller of `load` or `load_graph` asks of a reader."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gnnops.data.errors import DataError, listing
from gnnops.data.schema import Schema

TARGET_KINDS = ("classes", "multilabel", "regression")


@dataclass(frozen=True)
class Request:
    """The arguments of `load`. `skip_bad` is None where no row can be left out."""

    directed: bool = False
    targets: str | Sequence[str] | None = None
    target_kind: str | None = None
    skip_bad: bool | None = None
    like: Schema | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # the user's roles, by `key_of`
    met: set[str] = field(default_factory=set)  # the keys of the columns that were read

    def __post_init__(self) -> None:
        if self.target_kind not in (None, *TARGET_KINDS):
            kinds = ", ".join(TARGET_KINDS)
            raise ValueError(f"target_kind must be one of {kinds}, not {self.target_kind!r}")

    @property
    def targets_like(self) -> Schema | None:
        """The model whose targets are wanted, as far as they are there, unless others are named."""
        return self.like if self.targets is None else None

    def require_undirected(self, where: object) -> None:
        if self.directed and self.like is None:
            raise DataError(f"{where}: this format holds undirected graphs only")

    def settle(self, where: str, problems: Mapping[int, str], total: int, unit: str) -> list[str]:
        """Raises for rows that cannot be read, or gives the note that they are left out."""
        if not problems:
            return []
        causes = [problems[row] for row in sorted(problems)]
        count = f"{len(problems):,} of {total:,} {unit}"
        can_skip = len(problems) < total or self.like is not None
        if self.skip_bad and can_skip:
            lines = listing([cause.split(": ")[0] for cause in causes], 10)
            return [f"left out {count} that cannot be read ({lines}); {causes[0]}"]
        advice = "; skip_bad=True (--skip-bad) leaves them out" * (
            self.skip_bad is False and can_skip
        )
        raise DataError(f"{where}: {count} cannot be read: {'; '.join(causes[:3])}{advice}")
