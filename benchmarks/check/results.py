"""The parts of the check, and the file of JSON lines that holds their results.

An item is a test or a benchmark case of one part. Its last line counts: "waiting", "passed",
"failed" or "skipped".
"""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

Record = dict[str, Any]
FILE = "results.jsonl"

# In their order, each with its share of a limited time.
_FIRST = {"commands": 4, "kernels": 4, "tests": 5, "headline": 7, "memcheck": 4}
_SECOND = {"huge": 2, "racecheck": 2, "synccheck": 2, "initcheck": 2, "float32": 5, "bfloat16": 5}
_SECOND |= {"profile": 2, "peers": 4}
PARTS, CALLS = _FIRST | _SECOND, {"first": list(_FIRST), "second": list(_SECOND)}
SANITIZERS = ["memcheck", "racecheck", "synccheck", "initcheck"]
DTYPES = ["float32", "bfloat16"]
TIMED = ["headline", *DTYPES, "peers"]
TRITON_KERNELS = ["multiply", "product", "gram", "compare"]
OUR_KERNELS = "|".join(["gnnops", *(f"^{name}$" for name in TRITON_KERNELS)])


def sanitizer(tool: str) -> list[str]:
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "86", "--print-limit", "10"]
    command += ["--show-backtrace", "device", "--target-processes", "all"]
    if tool == "memcheck":  # libraries probe the driver with calls that may fail
        command += ["--padding", "256", "--report-api-errors", "no"]
    if tool != "initcheck":  # which must see PyTorch's writes too
        command += ["--kernel-name", f"regex={OUR_KERNELS}"]
    return command


def add(folder: Path, part: str, name: str, status: str, **fields: Any) -> None:
    with (folder / FILE).open("a") as file:
        file.write(json.dumps({"part": part, "name": name, "status": status} | fields) + "\n")


def lines(folder: Path) -> list[str]:
    return (folder / FILE).read_text().splitlines() if (folder / FILE).exists() else []


def latest(folder: Path, count: int | None = None) -> dict[str, list[Record]]:
    """The items of each part, by the first `count` lines."""
    items = {(one["part"], one["name"]): one for one in map(json.loads, lines(folder)[:count])}
    parts = defaultdict(list)
    for (part, _), record in items.items():
        parts[part].append(record)
    return parts


def timings(parts: dict[str, list[Record]], dtype: str) -> list[Record]:
    """For each case in this dtype, the record that has the most peers."""
    timed = (record for part in TIMED for record in parts[part] if record.get("dtype") == dtype)
    return list({record["result"]["name"]: record for record in timed}.values())
