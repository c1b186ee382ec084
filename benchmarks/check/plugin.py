"""The pytest plugin that selects one part's tests, and records what becomes of them."""

import json
import os
import re
import zlib
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from benchmarks.check import results

OPTIONS = Namespace(**json.loads(os.environ.get("CHECK_OPTIONS", "{}")))
"""Those of the command, with the `part`, and the number of results `known` at its start."""
_reports: dict[str, list[Any]] = {}
_seen: set[str] = set()


def device() -> str:
    return "cpu" if OPTIONS.rehearse else "cuda"


def _is_worker() -> bool:
    return "PYTEST_XDIST_WORKER" in os.environ


def _name(node: str) -> str:
    """A benchmark goes by its case and dtype."""
    return re.sub(r".*::test_(?:speed|with_all_peers)\[(.*)\]$", r"\1", node)


def _add(node: str, status: str, **fields: Any) -> None:
    results.add(Path(OPTIONS.results), OPTIONS.part, _name(node), status, **fields)


def _belongs(item: Any) -> bool:
    if mark := item.get_closest_marker("part"):
        return OPTIONS.part in mark.args
    given = item.callspec.params.get("device") if hasattr(item, "callspec") else None
    if given != device() and "gpu" not in item.fixturenames:
        return False
    marks = [mark for mark in ("huge", "kernel") if item.get_closest_marker(mark)]
    home = {"huge": "huge", "kernel": "kernels"}[marks[0]] if marks else "tests"
    return home == ("kernels" if OPTIONS.part in results.SANITIZERS else OPTIONS.part)


def pytest_collection_modifyitems(items: list[Any]) -> None:
    # Every worker must find the same tests, also one that replaces a worker that has died.
    earlier = results.latest(Path(OPTIONS.results), OPTIONS.known)[OPTIONS.part]
    again = {None: [], "failed": ["failed"], "all": ["failed", "passed", "skipped"]}[OPTIONS.again]
    done = {one["name"] for one in earlier if one["status"] not in ("waiting", *again)}
    done = set() if OPTIONS.part == "profile" else done
    items[:] = [
        item
        for item in filter(_belongs, items)
        if (name := _name(item.nodeid)) not in done and re.search(OPTIONS.only, name)
    ]
    if not any(item.get_closest_marker("part") for item in items):
        # Mixed, so that a part that is cut short has seen some of every op.
        items.sort(key=lambda item: zlib.crc32(item.nodeid.encode()))


def pytest_xdist_node_collection_finished(ids: list[str]) -> None:
    for node in (node for node in ids if node not in _reports):
        _reports[node] = []
        _add(node, "waiting")


def pytest_collectreport(report: Any) -> None:
    if report.failed and not _is_worker():
        _add(report.nodeid, "failed", message=report.longreprtext[-600:])


def pytest_runtest_logreport(report: Any) -> None:
    """xdist hands on the workers' reports, and makes one for a test that kills its worker."""
    if _is_worker():
        return
    (reports := _reports.setdefault(report.nodeid, [])).append(report)
    if report.failed or report.when == "teardown":
        worst = min(reports, key=lambda one: ["failed", "skipped", "passed"].index(one.outcome))
        message = worst.longrepr[2] if worst.skipped else worst.longreprtext * worst.failed
        _add(report.nodeid, worst.outcome, message=message[-600:], **dict(report.user_properties))


@pytest.fixture(autouse=True)
def _watched(record_property: Any) -> Iterator[None]:
    """Notes our kernels as the profiler sees them, and on the CPU our ops."""
    import torch

    from benchmarks.check.machine_code import readable

    profile = None
    with ExitStack() as stack:
        options = {"use_device": "cuda", "use_cpu": False} if device() == "cuda" else {}
        try:
            if OPTIONS.part == "kernels":
                profiler = torch.autograd.profiler.profile(use_kineto=True, **options)
                profile = stack.enter_context(profiler)
        except (RuntimeError, AssertionError) as error:  # the test is still worth running
            print(f"The profiler does not start: {error}")
        yield
    names = {event.name() for event in profile.kineto_results.events()} if profile else set()
    ours = {readable(name) for name in names if re.search(results.OUR_KERNELS, name)}
    record_property("launched", sorted(ours - _seen))
    _seen.update(ours)


@pytest.hookimpl(trylast=True)
def pytest_runtest_logfinish() -> None:
    """A fault on the GPU fails every later call, so xdist is made to start a new worker."""
    if _is_worker():
        import torch

        try:
            torch.rand(1, device=device()).item()  # a failed capture leaves the generator unusable
        except RuntimeError:
            os._exit(1)
