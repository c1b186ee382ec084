"""The manual's code and the examples run, its commands parse, and its links lead somewhere."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

import gnnops
from gnnops.cli import new_parser
from gnnops.data import generators
from gnnops.training.experiments.entries import parse_entries

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = {
    page.name: blocks
    for page in PAGES
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M))
    and page.name != "adding-an-op.md"  # its blocks are fragments
}


@pytest.mark.parametrize("page", BLOCKS)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in BLOCKS[page]:
        exec(compile(block, page, "exec"), names)
    assert "gnnops" in names


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("molecules", r"OC1CCCC1,1,.*\n3,NC1CCCCC1,0,.*\n4,C1CC,+.?line 4"),
        ("own_model", r"test accuracy: (0\.9|1\.0)"),
        ("search", r"best on validation: .*\nits test roc-auc: [01]\."),
        ("power", r"gin +10\.0%"),
    ],
)
def test_example_files(name, printed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert re.search(printed, capsys.readouterr().out)


def test_commands_parse():
    text = "".join(page.read_text("utf-8") for page in PAGES).replace("\\\n", " ")
    commands = re.findall(
        r"^(?:torchrun .* -m )?gnnops ((?:train|predict|compare|info).*)", text, re.M
    )
    assert len(commands) > 20
    for command in commands:
        options = new_parser().parse_args(shlex.split(command, comments=True))
        if options.command == "train" and ".py:" not in options.model:
            assert parse_entries(options.model, options.task, {}, generators.csl(1), "accuracy")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_api_page_has_every_public_name():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "api.md").read_text("utf-8")))
    modules = "data", "graph_kernels", "models", "nn", "structure", "training", "wl"
    for module in (gnnops, *(getattr(gnnops, name) for name in modules)):
        assert set(module.__all__) <= words
