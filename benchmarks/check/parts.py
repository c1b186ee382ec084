"""The parts of the check, as commands. Nothing here imports torch or gnnops."""

import os
import re
import shutil
import sys
import time
from argparse import Namespace

from benchmarks.check import targets
from benchmarks.check.processes import ROOT, Process, Workshop

SANITIZERS = ["memcheck", "racecheck", "synccheck", "initcheck"]
DTYPES = ["float32", "bfloat16"]
# What is still "running" when a part starts was left by a check that was killed.
_AGAIN = {None: ["running"], "failed": ["running", "failed"]}
_AGAIN["all"] = [*_AGAIN["failed"], "passed", "skipped"]
# In their order, each with its share of a limited time.
PARTS = {"kernels": 3, "tests": 4, "huge": 2, "memcheck": 3, "racecheck": 2, "synccheck": 1}
PARTS |= {"initcheck": 2, "float32": 8, "bfloat16": 8, "profile": 2}
TRITON_KERNELS = ["multiply", "product", "gram", "compare"]
_OUR_KERNELS = "|".join(["gnnops", *(f"^{name}$" for name in TRITON_KERNELS)])
_BUILD = ROOT / "build" / "gpu-check"
_SITE = _BUILD / "site"
_PROBE = (
    "import torch; print('found', torch.backends.cpu.get_cpu_capability(), "
    "'%d.%d' % torch.cuda.get_device_capability() if torch.cuda.is_available() else 'none')"
)


class Check:
    def __init__(self, options: Namespace, shop: Workshop) -> None:
        self.options, self.shop, self.journal = options, shop, shop.journal
        self.device = "cpu" if options.rehearse else "cuda"
        self.compiling: dict[str, Process] = {}
        paths = [ROOT, os.environ.get("PYTHONPATH"), _SITE]
        self.environment = {
            "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
            "CHECK_JOURNAL": str(self.journal.path),
            "CHECK_ONLY": options.only,
        } | ({"CUDA_VISIBLE_DEVICES": ""} if options.rehearse else {})

    def _worker(self, job: str, *arguments: object) -> list[object]:
        return [sys.executable, "-m", "benchmarks.check.worker", job, self.device, *arguments]

    def _job(self, name: str, command: list[object], deadline: float) -> bool:
        return self.shop.job("build", name, self.shop.start(command, **self.environment), deadline)

    def prepare(self, deadline: float) -> bool:
        """Builds and installs. False if nothing else can work."""
        if not (self.options.rehearse and self.options.built):
            level, architecture = self._probe(deadline)
            self.environment["TORCH_CUDA_ARCH_LIST"] = architecture
        self._install(deadline)
        if not self.options.built:
            backends = [level, "cuda"] if self.device == "cuda" or shutil.which("nvcc") else [level]
            configure = ["cmake", "-S", ROOT, "-B", _BUILD, "-G", "Ninja"]
            configure += [f"-DPython_EXECUTABLE={sys.executable}", f"-DCMAKE_INSTALL_PREFIX={ROOT}"]
            configure += [f"-DGNNOPS_BACKENDS={';'.join(backends)}"]
            build = ["cmake", "--build", _BUILD, "--target", "install"]
            if not (
                self._job("configure", configure, deadline)
                and self._job("compile", build, deadline)
            ):
                return False
        return self._job("first op", self._worker("describe"), deadline)

    def _probe(self, deadline: float) -> tuple[str, str]:
        """The CPU's kernel library, and the card's architecture."""
        _, output = self.shop.finish(self.shop.start([sys.executable, "-c", _PROBE]), deadline)
        if not (found := re.search(r"found (.+) (\S+)", output)):
            sys.exit(f"{sys.executable} cannot import torch:\n{output}")
        if found[2] == "none" and not self.options.rehearse:
            sys.exit(
                f"The torch of {sys.executable} finds no GPU, so nothing was checked. "
                "--rehearse goes through the check on the CPU."
            )
        level = found[1].lower() if found[1] in ("AVX2", "AVX512") else "baseline"
        return level, found[2].replace("none", "9.0")

    def _install(self, deadline: float) -> None:
        """Offline, into a folder of the check's own. Sources compile while the tests run."""
        pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile"]
        pip += ["--no-build-isolation", "--upgrade", "--target", _SITE]
        failed = {record["name"] for record in self.journal.records("build", "failed")}
        for path in sorted(self.options.wheels.glob("*")):
            name = "-".join(path.name.removesuffix(".tar.gz").split("-")[:2])
            given_up = path.name in failed and not self.options.again
            if given_up or (_SITE / f"{name}.dist-info").exists():
                continue
            if path.suffix == ".whl":
                self._job(path.name, [*pip, path], deadline)
            elif path.name.endswith(".tar.gz"):
                # Or turbo-gnn would look for a wheel on the network.
                forced = {"TURBO_GNN_FORCE_BUILD": "TRUE", "MAX_JOBS": "8"}
                self.compiling[path.name] = self.shop.start(
                    [*pip, path], **self.environment, **forced
                )

    def run(self, part: str, deadline: float) -> None:
        again = _AGAIN[self.options.again] if part != "profile" else []
        for record in self.journal.records(part):
            if record["status"] in again and re.search(self.options.only, record["name"]):
                self.journal.write(part, record["name"], "waiting")
        if part == "profile":
            self._profile(deadline)
        elif part in DTYPES:
            while self.compiling:  # they would disturb the timing
                self.shop.job("build", *self.compiling.popitem(), (time.time() + deadline) / 2)
            command = self._worker("benchmarks", part)
            self.shop.work(part, command, 1, deadline, 120, **self.environment)
        else:
            self._test(part, deadline)

    def _test(self, part: str, deadline: float) -> None:
        environment, prefix = self.environment | {"OMP_NUM_THREADS": "1"}, []
        environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        if part in SANITIZERS:
            prefix = self._tool("compute-sanitizer", "--tool", part, *self._sanitizer_options(part))
        if part in ("memcheck", "initcheck"):  # a tensor is then an allocation of its own, and new
            environment["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
        planted = None
        if part == "memcheck" and self.device == "cuda":
            planted = self.shop.start([*prefix, *self._worker("overrun")], **environment)
        count = 1 if part == "huge" else self.options.workers
        command = [*prefix, *self._worker("tests", part, *self.options.files)]
        self.shop.work(part, command, count, deadline, 150, **environment)
        if planted:
            output = self.shop.finish(planted, deadline)[1]
            status = "passed" if "Invalid __global__ read" in output else "failed"
            self.journal.write(part, "finds a planted overrun", status, message=output[:600])

    def _sanitizer_options(self, tool: str) -> list[str]:
        options = ["--error-exitcode", "86", "--print-limit", "10", "--show-backtrace", "device"]
        options += ["--target-processes", "application-only"]  # not Triton's compilers
        if tool == "memcheck":  # libraries probe the driver with calls that may fail
            options += ["--padding", "256", "--report-api-errors", "no"]
        if tool != "initcheck":  # which must see PyTorch's writes too
            options += ["--kernel-name", f"regex={_OUR_KERNELS}"]
        return options

    def _tool(self, *command: object) -> list[object]:
        """NVIDIA's tools do not start without a driver, so a rehearsal goes without."""
        return [] if self.options.rehearse else [*command]

    def _profile(self, deadline: float) -> None:
        dtype, path = self.options.dtype, self.shop.folder / "profile.ncu-rep"
        results = [r["result"] for r in self.journal.records(dtype, "passed") if "result" in r]
        name = self.options.case or targets.worst_case(results) or next(iter(targets.schedule()))
        ncu = self._tool(
            *("ncu", "--clock-control", "none", "--set", "full", "--profile-from-start", "off"),
            *("--kernel-name-base", "mangled", "--kernel-name", f"regex:{_OUR_KERNELS}"),
            *("--launch-count", "10", "--force-overwrite", "--export", path),
        )
        for earlier in self.shop.folder.glob("profile.*"):
            earlier.unlink()
        process = self.shop.start([*ncu, *self._worker("profile", dtype, name)], **self.environment)
        if (
            self.shop.job("profile", f"{name}, {dtype}", process, deadline)
            and self.device == "cuda"
        ):
            reader = self.shop.start(["ncu", "--import", path, "--page", "details"])
            status, text = self.shop.finish(reader, deadline)
            path.with_suffix(".txt").write_text(text)
            if status:
                self.journal.write("profile", f"{name}, {dtype}", "failed", message=text[-600:])
