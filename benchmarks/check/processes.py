"""Child processes that end by a deadline, and whose output goes to one log."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from collections.abc import Sequence
from pathlib import Path

from benchmarks.check.journal import Journal

ROOT = Path(__file__).parents[2]
FINISHED = "This worker has nothing left to take."
_KEPT = 100_000  # characters of each end of a process's output
_LOG_BYTES = 12 << 20


class Process:
    """A command in a process group of its own, so that stopping it stops what it started."""

    def __init__(self, command: Sequence[object], environment: dict[str, str]) -> None:
        self.name, self.command = uuid.uuid4().hex[:8], list(map(str, command))
        self._path = Path(tempfile.gettempdir()) / f"gnnops-check-{self.name}.log"
        own = {"CHECK_WORKER": self.name, "CHECK_OUTPUT": str(self._path), "PYTHONUNBUFFERED": "1"}
        with self._path.open("a") as output:
            self._child = subprocess.Popen(
                ["env", *self.command],  # which reports a missing program as any other failure
                cwd=ROOT,
                env=os.environ | environment | own,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def running(self) -> bool:
        return self._child.poll() is None

    def stop(self) -> tuple[int, str]:
        """The exit status, negative if it had to be killed, and the output."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGKILL)
        status, text = self._child.wait(), self._path.read_text(errors="replace")
        self._path.unlink()
        return status, text if len(text) < 2 * _KEPT else f"{text[:_KEPT]}\n…\n{text[-_KEPT:]}"


class Workshop:
    """The folder of results, and the processes that fill it."""

    def __init__(self, folder: Path, mirror: Path | None) -> None:
        for path in filter(None, (folder, mirror)):
            path.mkdir(parents=True, exist_ok=True)
        self.folder, self.journal = folder, Journal(folder / "results.jsonl")
        self._mirror, self._mirrored = mirror, 0.0
        self._live: list[Process] = []

    def start(self, command: Sequence[object], **environment: str) -> Process:
        self._live.append(Process(command, environment))
        return self._live[-1]

    def finish(self, process: Process, deadline: float = 0) -> tuple[int, str]:
        """Waits until `deadline` at most, and logs the output."""
        while process.running() and time.time() < deadline:
            self._pause()
        self._live.remove(process)
        status, output = process.stop()
        log = self.folder / "log.txt"
        earlier = log.read_bytes() if log.exists() else b""
        text = f"\n$ {' '.join(process.command)}\n{output}\nexit status {status}\n"
        log.write_bytes((earlier + text.encode())[-_LOG_BYTES:])
        return status, output

    def job(self, part: str, name: str, process: Process, deadline: float) -> bool:
        """Finishes a process that is one item."""
        status, output = self.finish(process, deadline)
        message = f"exit status {status}: {output[-1000:]}" if status else ""
        self.journal.write(part, name, "failed" if status else "passed", message=message)
        return not status

    def work(
        self,
        part: str,
        command: Sequence[object],
        count: int,
        deadline: float,
        patience: float,
        **environment: str,
    ) -> None:
        """Has `count` workers take the part's waiting items, and replaces those that die.

        An item that kills its worker, or takes over `patience` seconds, fails. One that the
        deadline cuts short waits for the next run.
        """
        # Workers take nothing new shortly before the deadline, so that most end by themselves.
        environment["CHECK_UNTIL"] = str(deadline - min(10, (deadline - time.time()) / 10))
        workers = [self.start(command, **environment) for _ in range(count)]
        spares, faults = 3 * count + 10, []
        while workers:
            self._pause()
            late = time.time() >= deadline
            for worker in list(workers):
                ended = not worker.running()  # before reading the journal, which is then complete
                own = [r for r in self.journal.records(part) if r.get("worker") == worker.name]
                held = [record for record in own if record["status"] == "running"]
                stuck = any(time.time() - record["at"] > patience for record in held)
                if not (ended or stuck or late):
                    continue
                workers.remove(worker)
                status, output = self.finish(worker)
                cause = f"over {patience:g} s" if stuck else f"exit status {status}"
                message = f"{cause}: {output[-1000:]}"
                for record in held:
                    outcome = "failed" if ended or stuck else "waiting"
                    self.journal.write(part, record["name"], outcome, message=message)
                # Not by its status alone: compute-sanitizer may give 0 for a process that died.
                died = FINISHED not in output
                explained = held or any(record["status"] == "failed" for record in own)
                if ended and (status or died) and not explained:
                    faults.append(message)
                elif died and spares and not late:
                    spares -= 1
                    workers.append(self.start(command, **environment))
        if faults or any(record["name"] == "workers" for record in self.journal.records(part)):
            outcome = "failed" if faults else "passed"
            self.journal.write(part, "workers", outcome, message="".join(faults[:1]))

    def stop_all(self) -> None:
        for process in list(self._live):
            self.finish(process)

    def publish(self) -> None:
        if self._mirror and self._mirror != self.folder:
            for path in self.folder.iterdir():
                shutil.copyfile(path, self._mirror / path.name)
        self._mirrored = time.time()

    def _pause(self) -> None:
        time.sleep(0.05)
        if time.time() - self._mirrored > 5:
            self.publish()
