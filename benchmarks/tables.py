"""The rows of Markdown tables."""

CASE_COLUMNS = (
    "case", "ms", "usual way", "fastest peer", "with planning", "MB, ours / usual", "over floor"
)  # fmt: skip


def line(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def header(*names: str) -> str:
    return f"\n{line(*names)}\n|---{'|--:' * (len(names) - 1)}|"
