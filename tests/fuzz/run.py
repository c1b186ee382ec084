"""Runs the targets in turn, in a process that `python -m tests.fuzz` has set up."""

import faulthandler
import itertools
import random
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

from tests.fuzz.targets import TARGETS

HANG = 20  # seconds for one input


def require_sanitised():
    mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    ours = sorted(name for name in mapped if "/gnnops/" in name and name.endswith(".so"))
    assert len(ours) == 2 and any("libasan" in name for name in mapped), ours
    for name in ours:
        assert b"__asan_report_load" in Path(name).read_bytes(), f"{name} is not sanitised"
        print("loaded with AddressSanitizer:", name)


def run(seconds, first, progress):
    """Returns the number of failures. `progress` names the input at hand, in case it is fatal."""
    counts, end = Counter(), time.monotonic() + seconds
    for seed in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(first)):
        for name, target in TARGETS.items():
            progress.write_text(f"{name}, seed {seed}")
            faulthandler.dump_traceback_later(HANG, exit=True)
            try:
                counts[name, "read" if target(random.Random(seed)) else "refused"] += 1
            except Exception:
                counts[name, "failed"] += 1
                print(f"FAILED: {name}, seed {seed}\n{traceback.format_exc(-3)}", flush=True)
    faulthandler.cancel_dump_traceback_later()
    for name in TARGETS:
        print(f"{name:20}", *(f"{counts[name, k]:8,} {k}" for k in ("read", "refused", "failed")))
    progress.unlink()
    return sum(counts[name, "failed"] for name in TARGETS)


if __name__ == "__main__":
    require_sanitised()
    sys.exit(run(float(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])) > 0)
