"""Builds gnnops for this machine's GPU, then tests, sanitizes, times and profiles it there."""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.check import results, summary, targets
from benchmarks.check.results import CALLS, DTYPES, PARTS, SANITIZERS, TIMED

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build" / "gpu-check"
_CALL_MINUTES, _PART_MINUTES = 9.5, 8


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.check", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"{', '.join([*CALLS, *PARTS])} (default: all)")
    add("--minutes", type=float, help="in all (default: 9.5 for first or second, else 8 a part)")
    add(
        "--build", type=Path, metavar="FILE", help="what `make gpu-build` made; nothing is compiled"
    )
    add("--earlier", type=Path, metavar="FILE", help="the results.jsonl of a call to go on from")
    add("--only", default="", metavar="REGEX", help="the tests and cases to run, by name")
    add("--files", default=[], nargs="+", metavar="FILE", help="the test files to read")
    add("--again", choices=["failed", "all"], help="repeat what an earlier run finished")
    add("--case", choices=targets.schedule(), metavar="NAME", help="the benchmark to profile")
    add("--dtype", default=DTYPES[0], choices=DTYPES, help="of the case to profile")
    add("--workers", type=int, default=min(12, os.cpu_count() or 1), help="for tests")
    add("--results", type=Path, help="the folder to fill and resume (default: build/gpu-results)")
    add("--out", type=Path, help="a folder that gets a copy of the results after each part")
    add("--wheels", type=Path, default=ROOT / "build" / "wheels", help="packages to install")
    add("--built", action="store_true", help="use the libraries as they are")
    add("--rehearse", action="store_true", help="go through it all on the CPU, at small sizes")
    options = parser.parse_args(arguments)
    if unknown := set(options.parts) - {*PARTS, *CALLS}:
        parser.error(f"unknown part {unknown.pop()}")
    if options.workers < 1:
        parser.error("--workers must be at least 1")
    given = options.parts or list(PARTS)
    options.minutes = options.minutes or sum(
        _CALL_MINUTES if part in CALLS else _PART_MINUTES for part in given
    )
    options.parts = [part for name in given for part in CALLS.get(name, [name])]
    default = ROOT / "build" / ("gpu-rehearsal" if options.rehearse else "gpu-results")
    options.results = (options.results or default).resolve()
    return options


def call(options: argparse.Namespace, command: list, deadline: float, **variables: str) -> int:
    """Logs the command's output. At the deadline, it is stopped with all that it has started."""
    paths = [ROOT, os.environ.get("PYTHONPATH"), BUILD / "site"]
    variables["PYTHONPATH"] = os.pathsep.join(str(path) for path in paths if path)
    variables |= {"CUDA_VISIBLE_DEVICES": ""} if options.rehearse else {}
    # Started from a worker of xdist, the new controller would take itself for a worker.
    inherited = {name: one for name, one in os.environ.items() if "PYTEST_XDIST" not in name}
    with (options.results / "log.txt").open("a") as log:
        print("\n$", *command, file=log, flush=True)
        child = subprocess.Popen(
            ["env", *map(str, command)],  # which reports a missing program as any other failure
            cwd=ROOT,
            env=inherited | variables,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        with suppress(subprocess.TimeoutExpired):
            child.wait(deadline - time.time())
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
    return child.wait()


def step(
    options: argparse.Namespace, name: str, command: list, deadline: float, **more: str
) -> bool:
    """A command that is one item of the part `build`."""
    status = call(options, command, deadline, **more)
    message = (options.results / "log.txt").read_text(errors="replace")[-600:] if status else ""
    results.add(options.results, "build", name, "failed" if status else "passed", message=message)
    return not status


def install(options: argparse.Namespace, pattern: str, deadline: float) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile"]
    pip += ["--no-build-isolation", "--upgrade", "--target", BUILD / "site"]
    for path in sorted(options.wheels.resolve().glob(pattern)):
        name = "-".join(path.name.removesuffix(".tar.gz").split("-")[:2])
        if not (BUILD / "site" / f"{name}.dist-info").exists():
            # Or turbo-gnn would look for a wheel on the network.
            step(options, path.name, [*pip, path], deadline, TURBO_GNN_FORCE_BUILD="TRUE")


def prepare(options: argparse.Namespace, deadline: float) -> bool:
    """False if nothing else can work."""
    probe = "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'torch finds no GPU')"
    steps: dict[str, list] = {} if options.rehearse else {"GPU": [sys.executable, "-c", probe]}
    if options.build:
        steps["unpack"] = ["tar", "-xf", options.build.resolve()]
    elif not options.built:
        steps["configure"] = ["cmake", "-S", ROOT, "-B", BUILD, "-G", "Ninja"]
        steps["configure"] += [f"-DPython_EXECUTABLE={sys.executable}", "-DGNNOPS_OWN_CARDS=ON"]
        steps["configure"] += [f"-DCMAKE_INSTALL_PREFIX={ROOT}", "-DGNNOPS_BACKENDS=native"]
        steps["compile"] = ["cmake", "--build", BUILD, "--target", "install"]
    steps["first op"] = [sys.executable, "-m", "gnnops", "info"]
    install(options, "*.whl", deadline)
    return all(step(options, name, command, deadline) for name, command in steps.items())


def files_of(options: argparse.Namespace, part: str) -> list:
    """Only files that can name a device are read, as the others need packages of their own."""
    if part in ("commands", "profile", *TIMED):
        return [Path(__file__).with_name("on_card.py")]
    return options.files or [
        path
        for path in sorted((ROOT / "tests").rglob("test_*.py"))
        if re.search(r"[( ](device|gpu)[,)]|\(Promises\)", path.read_text())
    ]


def run_part(options: argparse.Namespace, part: str, deadline: float) -> None:
    if part == "peers":
        install(options, "*.tar.gz", deadline - 30)
    alone = part in ("huge", "profile", *TIMED)
    workers, variables = 1 if alone else min(options.workers, 3 if part == "commands" else 99), {}
    # Tests stop starting a little before the deadline. One that hangs takes its worker with it.
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        f"-n{workers}",
        "--maxschedchunk=1",
    ]
    command += [
        "-pxdist.plugin",
        "-ppytest_timeout",
        "-pbenchmarks.check.plugin",
        "-pno:cacheprovider",
    ]
    command += ["--timeout=150", "--timeout-method=thread", "--max-worker-restart=50"]
    command += [f"--session-timeout={max(deadline - time.time() - 6, 1)}", f"--rootdir={ROOT}"]
    command += ["--continue-on-collection-errors", *files_of(options, part)]
    if part in SANITIZERS and not options.rehearse:  # NVIDIA's tools do not start without a driver
        command = [*results.sanitizer(part), *command]
    if part in ("memcheck", "initcheck"):  # a tensor is then an allocation of its own, and new
        variables["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    settings = vars(options) | {"part": part, "known": len(results.lines(options.results))}
    variables["CHECK_OPTIONS"] = json.dumps(settings, default=str)
    before = (log := options.results / "log.txt").stat().st_size
    status = call(options, command, deadline, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **variables)
    said = log.read_bytes()[before:].decode(errors="replace")
    objections = re.findall(r"(?<!=)={9} (?!COMPUTE-SANITIZER|\w+ SUMMARY: 0)(.+)", said)[:8]
    # Tests tell of their own failures. Pytest gives 2 when it is stopped, and 5 for no tests.
    failed = objections or status not in (0, 1, 2, 5, -signal.SIGKILL)
    earlier = {one["name"]: one["status"] for one in results.latest(options.results)[part]}
    if failed or (options.again and "as a whole" in earlier):
        message = " ".join(objections) or f"exit status {status}"
        results.add(
            options.results, part, "as a whole", "failed" if failed else "passed", message=message
        )


def publish(options: argparse.Namespace) -> None:
    page = summary.page(results.latest(options.results))
    (options.results / "summary.md").write_text("\n".join(page) + "\n")
    if options.out and options.out.resolve() != options.results:
        shutil.copytree(options.results, options.out, dirs_exist_ok=True)


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    end = time.time() + 60 * options.minutes
    for folder in (options.results, BUILD):
        folder.mkdir(parents=True, exist_ok=True)
    if options.earlier:
        (options.results / results.FILE).write_bytes(options.earlier.read_bytes())
    parts = options.parts if prepare(options, end) else []
    for number, part in enumerate(parts):  # what one part leaves goes to those after it
        now, share = time.time(), PARTS[part] / sum(map(PARTS.__getitem__, parts[number:]))
        run_part(options, part, now + share * (end - now))
        publish(options)
        print(f"{part}: {time.time() - now:.0f} s", flush=True)
    publish(options)
    found = results.latest(options.results)
    print(*summary.page(found, most=8), f"\nResults are in {options.results}", sep="\n")
    left = [
        record
        for part in ("build", *options.parts)
        for record in found[part]
        if record["status"] == "failed"
        or (record["status"] == "waiting" and re.search(options.only, record["name"]))
    ]
    return int(bool(left) or not all(found[part] for part in options.parts))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))  # so that the workers stop too
    sys.exit(main())
