"""The state of a check: a file of JSON lines, to which all its processes append.

An item is a test or a benchmark case of one part. Its last line counts: "waiting", "running",
"passed", "failed" or "skipped".
"""

import fcntl
import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

Record = dict[str, Any]


class Journal:
    def __init__(self, path: Path) -> None:
        self.path, self._read = path, 0
        self._parts: dict[str, dict[str, Record]] = {}

    @contextmanager
    def _held(self, part: str) -> Iterator[tuple[dict[str, Record], list[Record]]]:
        """Under the lock: the part's records, and a list for new ones."""
        with self.path.open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(self._read)
            for text in file:
                if not text.endswith(b"\n"):  # its writer was killed
                    file.truncate(self._read)
                    break
                record = json.loads(text)
                self._parts.setdefault(record["part"], {})[record["name"]] = record
                self._read += len(text)
            new: list[Record] = []
            yield self._parts.setdefault(part, {}), new
            file.writelines(f"{json.dumps({'part': part} | one)}\n".encode() for one in new)

    def records(self, part: str, status: str | None = None) -> list[Record]:
        with self._held(part) as (records, _):
            return [record for record in records.values() if status in (None, record["status"])]

    def write(self, part: str, name: str, status: str, **fields: Any) -> None:
        with self._held(part) as (_, new):
            new.append({"name": name, "status": status} | fields)

    def announce(self, part: str, names: Iterable[str]) -> None:
        """Lists the items of a part, so that those it does not reach are known."""
        with self._held(part) as (records, new):
            new += [{"name": name, "status": "waiting"} for name in names if name not in records]

    def claim(self, part: str, name: str, worker: str) -> bool:
        """Whether the item was waiting, and is now this worker's."""
        with self._held(part) as (records, new):
            if records[name]["status"] == "waiting":
                new.append({"name": name, "status": "running", "worker": worker, "at": time.time()})
            return bool(new)
