"""A file that is read in chunks gives what it gives whole."""

import gzip
import json

import pytest
import torch
from rdkit import Chem

import gnnops
from gnnops import models, training
from gnnops.cli import main
from gnnops.data import sources
from gnnops.training.inference import chunks
from tests import molecules

FRAME = molecules.frame(150).assign(
    name=[f'n{i}, "é"' + "\n" * (i % 7 == 0) + "x" for i in range(150)]
)
FRAME.loc[[77, 149], "smiles"] = "C1CC"


def _sdf(path):
    with Chem.SDWriter(str(path)) as writer:
        for smiles in FRAME.smiles.drop([77, 149]):
            writer.write(Chem.MolFromSmiles(smiles))


WRITERS = {
    "plain.csv": lambda path: FRAME.to_csv(path, index=False),
    "titled.csv": lambda path: path.write_bytes(
        ("A screen\n\n" + FRAME.to_csv(sep=";", index=False) + "\n" * 2000)
        .replace("\n", "\r\n")
        .encode("cp1252")
    ),
    "packed.tsv.gz": lambda path: path.write_bytes(gzip.compress(FRAME.to_csv(sep="\t").encode())),
    "list.smi": lambda path: path.write_text("".join(f"{one} name\n\n" for one in FRAME.smiles)),
    "columns.parquet": lambda path: FRAME.to_parquet(path),
    "records.sdf": _sdf,
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    data, folder = (
        gnnops.data.load(molecules.frame(60), targets="active"),
        tmp_path_factory.mktemp("m"),
    )
    training.fit(
        model := models.create("gin", data, hidden=8), data, training.random_split(data), epochs=1
    )
    training.save(model, folder)
    return folder


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(sources, "_BLOCK", 700)


@pytest.fixture(params=[1, 2])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("name", WRITERS)
def test_chunks_equal_the_whole(name, saved, tmp_path, threads):
    WRITERS[name](path := tmp_path / name)
    whole, parts = (
        training.predictions(saved, path),
        list(training.predictions_in_chunks(saved, path)),
    )
    assert len(parts) > 2 and {tuple(part.columns) for part in parts} == {tuple(parts[0].columns)}
    assert parts[0].columns == list(dict.fromkeys([*whole.columns, "error"]))
    rows = [row[: len(whole.columns)] for part in parts for row in part.rows]
    assert rows == [pytest.approx(row, abs=1e-5) for row in whole.rows]


def test_utf_16_and_json(saved, tmp_path, capsys):
    outputs = []
    for encoding in ("utf-8", "utf-16"):
        FRAME.to_csv(path := tmp_path / f"{encoding}.csv", index=False, encoding=encoding)
        assert main(["predict", str(saved), str(path), "--json"]) == 0
        outputs.append(json.loads(capsys.readouterr().out))
    assert outputs[0]["rows"] == [pytest.approx(row, abs=1e-5) for row in outputs[1]["rows"]]
    assert "2 of 150 rows" in outputs[0]["notes"][-1]


def test_a_fault_midway_leaves_no_file(saved, tmp_path, monkeypatch, capsys):
    FRAME.to_csv(path := tmp_path / "new.csv", index=False)

    def cut_short(parts):
        yield next(parts)
        assert not (tmp_path / "out.csv").exists()
        raise KeyboardInterrupt

    monkeypatch.setattr(chunks, "_aligned", cut_short)
    assert main(["predict", str(saved), str(path), "--out", str(tmp_path / "out.csv")]) == 130
    assert list(tmp_path.iterdir()) == [path]


def test_a_quote_that_is_never_closed_is_reported(saved, tmp_path):
    (path := tmp_path / "new.csv").write_text(
        "smiles,name\n" + "CCO,a\n" * 500 + 'CC,"b\n' + "C,c\n" * 900
    )
    with pytest.raises(gnnops.data.DataError, match="line 502: a quote"):
        list(training.predictions_in_chunks(saved, path))


def test_blank_lines_after_the_last_block_of_records(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_BLOCK", 2)
    record = Chem.MolToMolBlock(Chem.MolFromSmiles("CCO")) + "$$$$\n"
    (path := tmp_path / "new.sdf").write_text(record * 3 + "\n")
    assert sum(len(part.rows) for part in training.predictions_in_chunks(saved, path)) == 3


def test_graphs_without_edges_get_no_note_about_digits(saved):
    assert not any("digits" in note for note in training.predictions(saved, "C").notes)
