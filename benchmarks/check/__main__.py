"""Builds gnnops for this machine's GPU, then tests, sanitizes, times and profiles it there."""

import argparse
import os
import re
import signal
import sys
import time
from pathlib import Path

from benchmarks.check import summary, targets
from benchmarks.check.parts import DTYPES, PARTS, Check
from benchmarks.check.processes import ROOT, Workshop

PART_SECONDS = 8 * 60 - 5  # the rest is for stopping, and for the summary


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.check", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    add("--minutes", type=float, help="for all of these parts together (default: 8 for each)")
    add("--only", default="", metavar="REGEX", help="the tests and cases to run, by name")
    add("--files", default=[], nargs="+", metavar="FILE", help="the test files to read")
    add("--again", choices=["failed", "all"], help="repeat what an earlier run finished")
    add("--case", help="the benchmark case to profile (default: the furthest from its target)")
    add("--dtype", default=DTYPES[0], choices=DTYPES, help="of the case to profile")
    add("--workers", type=int, default=min(12, len(os.sched_getaffinity(0))), help="for tests")
    add("--results", type=Path, help="the folder to fill and resume (default: build/gpu-results)")
    add("--out", type=Path, help="a folder that gets a copy of the results every few seconds")
    add("--wheels", type=Path, default=ROOT / "build" / "wheels", help="packages to install first")
    add("--built", action="store_true", help="use the libraries as they are")
    add("--rehearse", action="store_true", help="go through it all on the CPU, at small sizes")
    options = parser.parse_args(arguments)
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}")
    if options.case not in (None, *targets.schedule()):
        parser.error(f"--case must be one of: {'; '.join(targets.schedule())}")
    if options.workers < 1:
        parser.error("--workers must be at least 1")
    options.parts = options.parts or list(PARTS)
    default = ROOT / "build" / ("gpu-rehearsal" if options.rehearse else "gpu-results")
    options.results, options.wheels = (
        (options.results or default).resolve(),
        options.wheels.resolve(),
    )
    return options


def main(arguments: list[str] | None = None) -> int:
    start, options = time.time(), parse(arguments)
    end = start + 60 * options.minutes - 2 if options.minutes else float("inf")
    shop = Workshop(options.results, options.out and options.out.resolve())
    check = Check(options, shop)

    def write_summary() -> None:
        (shop.folder / "summary.md").write_text("\n".join(summary.page(shop.journal)) + "\n")
        shop.publish()

    try:
        parts = options.parts if check.prepare(min(start + PART_SECONDS, end)) else []
        print(f"build: {time.time() - start:.0f} s", flush=True)
        for number, part in enumerate(parts):  # the build counts towards the first
            now, share = time.time(), PARTS[part] / sum(map(PARTS.__getitem__, parts[number:]))
            check.run(part, min(start + PART_SECONDS, now + share * (end - now)))
            write_summary()
            print(f"{part}: {(start := time.time()) - now:.0f} s", flush=True)
    finally:
        shop.stop_all()
        write_summary()
    print(*summary.page(shop.journal, most=8), f"\nResults are in {shop.folder}", sep="\n")
    left = [
        record
        for part in ("build", *options.parts)
        for record in shop.journal.records(part)
        if record["status"] == "failed"
        or (record["status"] == "waiting" and re.search(options.only, record["name"]))
    ]
    return int(bool(left) or not all(map(shop.journal.records, options.parts)))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))  # so that the workers stop too
    sys.exit(main())
