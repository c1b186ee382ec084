"""What is built for which nvcc and cards, the check of an install, and systems that lack things."""

import ctypes
import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from gnnops import references
from gnnops.cli import main
from gnnops.training import memory

CHOICE = Path(__file__).parents[1] / "cmake" / "cuda_architectures.cmake"
KNOWN = {"11.8": [60, 70, 80, 90], "12.4": [60, 70, 75, 80, 86, 90], "13.0": [75, 80, 90, 120, 100]}


@pytest.mark.parametrize(
    ("nvcc", "cards", "listed", "built", "warning"),
    [
        ("13.0", "", "", "80-real;90-real;90-virtual", ""),
        ("13.0", "7.5 7.5", "", "75-real;80-real;90-real;90-virtual", ""),
        ("13.0", "7.0", "", "", "sm_70"),
        ("13.0", "6.1 9.0", "", "90-real;80-real;90-virtual", "sm_61"),
        ("13.0", "8.0", "6.0;10.0+PTX Ampere", "100-real;100-virtual", "Ampere"),
        ("12.4", "6.0", "", "", "sm_60"),
        ("12.4", "", "7.0 12.0", "70-real;90-virtual", ""),
        ("11.8", "8.0", "", "", "C++20"),
    ],
)
def test_only_what_nvcc_can_serve_is_built(
    nvcc, cards, listed, built, warning, tmp_path, monkeypatch
):
    known = " ".join(f"compute_{number}" for number in KNOWN[nvcc])
    for name, script in {
        "nvcc": f'test $1 = --version && echo "tools, release {nvcc}, V1" || echo {known}',
        "nvidia-smi": f"echo {cards}",
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (script := tmp_path / "script.cmake").write_text(
        f'cmake_minimum_required(VERSION 3.25)\nset(nvcc nvcc)\ninclude("{CHOICE}")\n'
        'message(STATUS "${CMAKE_CUDA_ARCHITECTURES}")'
    )
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
    done = subprocess.run(["cmake", "-P", script], capture_output=True, text=True, check=True)
    assert done.stdout.removeprefix("--").strip() == built
    assert warning in done.stderr if warning else not done.stderr


@pytest.mark.kernel
def test_every_family_of_ops_agrees_with_its_reference(device):
    errors, faults = references.compare_families(device)
    assert (len(errors), faults) == (15, [])


def test_the_check_names_what_is_wrong(monkeypatch, capsys):
    monkeypatch.setattr(references, "gated_sum", lambda query, *_: query * float("nan"))
    monkeypatch.setattr(references, "persistence", None)
    assert main(["info", "--check"]) == 1
    printed = capsys.readouterr().out
    assert "gated_sum on cpu is off by 1.0e+00 in float32" in printed
    assert "persistence on cpu fails in float32" in printed


def test_info_reports_a_card_whose_driver_is_too_old(monkeypatch, capsys):
    def refuse(*_):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", refuse)
    main(["info", "--json"])
    assert json.loads(capsys.readouterr().out)["gpus"] == ["cuda:0 (does not start)"]


def test_training_needs_neither_glibc_nor_proc(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(memory, "ctypes", SimpleNamespace(CDLL=lambda _: ctypes.Structure))
    monkeypatch.setattr(memory, "Path", lambda _: tmp_path / "absent")
    memory.keep_freed_memory()
    assert main(["train", "motifs", "--model", "gin", "--epochs", "1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)
