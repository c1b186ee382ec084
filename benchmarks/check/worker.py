"""What the check's child processes run: `python -m benchmarks.check.worker JOB DEVICE ...`."""

import os
import re
import sys
import time
import traceback
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pytest
import torch

import gnnops
from benchmarks import harness, report
from benchmarks.check import machine_code, targets
from benchmarks.check.journal import Journal, Record
from benchmarks.check.parts import SANITIZERS, TRITON_KERNELS
from benchmarks.check.processes import FINISHED, ROOT
from gnnops import diagnostics

_REHEARSAL_SCALE = 1e-3


def take(part: str, names: Iterable[str], device: str, run: Callable[[str], Record]) -> None:
    """Runs the items that no one else has. Exits once the process is no longer fit to."""
    journal, worker = Journal(Path(os.environ["CHECK_JOURNAL"])), os.environ["CHECK_WORKER"]
    journal.announce(part, names := list(names))
    for name in filter(re.compile(os.environ["CHECK_ONLY"]).search, names):
        if time.time() > float(os.environ["CHECK_UNTIL"]):
            break
        if not journal.claim(part, name, worker):
            continue
        with open(os.environ["CHECK_OUTPUT"], errors="replace") as output:
            output.seek(0, os.SEEK_END)
            start, record = time.time(), run(name)
            # A fault on the GPU fails every later call, and the sanitizer stops printing.
            fault = _device_fault(device)
            fault = "".join(re.findall(r"========= (.*\n)", output.read())[:8]) or fault
        if fault:
            record |= {"status": "failed", "message": fault}
        if record["status"] == "failed":
            print(f"\nFAILED {name}\n{record['message']}")
            record["message"] = record["message"][-600:]
        journal.write(part, name, **record, worker=worker, seconds=round(time.time() - start, 2))
        if fault:
            os._exit(1)
    print(FINISHED)


def _device_fault(device: str) -> str:
    try:
        torch.rand(1, device=device).item()  # a failed capture leaves the generator unusable
    except RuntimeError as error:
        return str(error)
    return ""


@contextmanager
def _launches(device: str, names: set[str]) -> Iterator[None]:
    """Collects our kernels as the profiler sees them; on the CPU, our ops."""
    gpu = device == "cuda"
    with ExitStack() as stack:
        try:
            options = {"use_device": device, "use_cpu": False} if gpu else {}
            profile = stack.enter_context(
                torch.autograd.profiler.profile(use_kineto=True, **options)
            )
        except (RuntimeError, AssertionError) as error:  # the test is still worth running
            print(f"The profiler does not start: {error}")
            profile = None
        yield
    seen = {event.name() for event in profile.kineto_results.events()} if profile else set()
    names.update(machine_code.readable(n) for n in seen if "gnnops" in n or n in TRITON_KERNELS)


class Tests:
    """A pytest plugin that runs one part's tests through `take`."""

    def __init__(self, part: str, device: str) -> None:
        self.part, self.device = part, device
        self.reports: list[Any] = []
        self.unreadable: dict[str, str] = {}
        self.launched: set[str] = set()

    def belongs(self, item: Any) -> bool:
        given = item.callspec.params.get("device") if hasattr(item, "callspec") else None
        if given != self.device and "gpu" not in item.fixturenames:
            return False
        marks = [m for m in ("huge", "kernel") if item.get_closest_marker(m)]
        home = {"huge": "huge", "kernel": "kernels"}[marks[0]] if marks else "tests"
        return home == ("kernels" if self.part in SANITIZERS else self.part)

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self.unreadable[report.nodeid] = report.longreprtext

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.reports.append(report)

    def pytest_runtestloop(self, session: Any) -> bool:
        items = {item.nodeid: item for item in session.items if self.belongs(item)}

        def run(name: str) -> Record:
            if name in self.unreadable:
                return {"status": "failed", "message": self.unreadable[name]}
            return self.run(items[name])

        # Mixed, so that a part that is cut short has seen some of every op.
        names = sorted(items, key=lambda name: zlib.crc32(name.encode()))
        take(self.part, [*self.unreadable, *names], self.device, run)
        return True

    def run(self, item: Any) -> Record:
        self.reports, names = [], set[str]()
        with _launches(self.device, names) if self.part == "kernels" else nullcontext():
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        worst = min(self.reports, key=lambda r: ["failed", "skipped", "passed"].index(r.outcome))
        message = worst.longrepr[2] if worst.skipped else worst.longreprtext
        new, self.launched = sorted(names - self.launched), self.launched | names
        return {"status": worst.outcome, "message": message, "launched": new}


def tests(device: str, part: str, *paths: str) -> None:
    """Only files that can name a device are read, as the others need packages of their own."""
    torch.set_num_threads(1)
    files = [Path(path) for path in paths] or [
        path
        for path in sorted((ROOT / "tests").rglob("test_*.py"))
        if re.search(r"[( ](device|gpu)[,)]|\(Promises\)", path.read_text())
    ]
    options = ["-qq", "--tb=short", "--no-summary", "-p", "no:cacheprovider"]
    status = pytest.main([*options, *map(str, files)], [Tests(part, device)])
    sys.exit(0 if status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) else status)


def _settings(device: str, dtype: str) -> harness.Settings:
    warnings.filterwarnings("ignore", "Sparse .*")
    large = 1 if device == "cuda" else _REHEARSAL_SCALE
    return harness.Settings(
        torch.device(device), getattr(torch, dtype), targets.WIDTHS, None, large
    )


def find_case(settings: harness.Settings, family: str, name: str) -> harness.Case:
    return {case.name: case for case in import_module(f"benchmarks.{family}").cases(settings)}[name]


def benchmarks(device: str, dtype: str) -> None:
    settings, schedule = _settings(device, dtype), targets.schedule()
    machine = harness.Machine.measure(settings)
    print(report.heading(machine, settings))

    def run(name: str) -> Record:
        family, skip = schedule[name]
        budget, skip = (0.5, skip) if device == "cuda" else (0, "compiled")
        try:
            result = harness.measure(
                find_case(settings, family, name), settings, machine, budget, skip
            )
        except ModuleNotFoundError as error:
            return {"status": "skipped", "message": f"{error.name} is not installed"}
        except Exception:
            return {"status": "failed", "message": traceback.format_exc()}
        print(row := report.row(result, verbose=True))
        return {
            "status": "passed",
            "result": asdict(result),
            "row": row,
            "machine": asdict(machine),
        }

    take(dtype, schedule, device, run)


def profile(device: str, dtype: str, name: str) -> None:
    """One warm run of ours, between the marks that Nsight Compute waits for."""
    family = targets.schedule()[name][0]
    run = find_case(_settings(device, dtype), family, name).build().ours
    run()
    with torch.cuda.profiler.profile() if device == "cuda" else nullcontext():
        run()
        getattr(torch, device).synchronize()


def overrun(device: str) -> None:
    """Reads one row past a tensor, by too little to leave a block of PyTorch's allocator."""
    graph = gnnops.Graph(torch.tensor([[2], [0]], device=device), 3)
    graph.plan.in_sources.add_(1)
    gnnops.aggregate(torch.ones(3, 4, device=device), graph).tolist()


def describe(device: str) -> None:
    """Prints versions, problems, and the kernels that there are to launch."""
    found = diagnostics.report()
    optional = "gudhi", "igraph", "torch_scatter", "turbo_gnn", "cudnn"
    found["optional"] = {name: bool(find_spec(name)) for name in optional}
    if device == "cuda":
        architecture = "sm_{}{}".format(*torch.cuda.get_device_capability())
        kernels = machine_code.resources(architecture=architecture)
        found["kernels"] = [*(kernel.name for kernel in kernels), *TRITON_KERNELS]
    else:
        ops = torch._C._dispatch_get_all_op_names()
        found["kernels"] = [machine_code.readable(op) for op in ops if op.startswith("gnnops::")]
    Journal(Path(os.environ["CHECK_JOURNAL"])).write("build", "machine", "passed", found=found)
    sys.exit("\n".join(found["problems"]) or 0)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (tests, benchmarks, profile, overrun, describe)}
    jobs[sys.argv[1]](*sys.argv[2:])
