"""Tables of SMILES: the molecules, their targets, and the rows that cannot be read."""

import gzip
import io
from collections import Counter

import openpyxl
import pandas as pd
import polars as pl
import pytest
import torch
from rdkit import Chem
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

from gnnops.data import DataError, load, scaffolds
from gnnops.data.conform import recoded
from tests.data.helpers import content, edges_of, labels_of, saved, targets_of

TABLE = "smiles,logp,split\nCCO,-0.25,train\nc1ccccc1,2.5,test\n[Na+].[Cl-],,val\n"
MOLECULES = [
    "C[C@H](N)C(=O)O",
    "C/C=C/Cl",
    "O=[N+]([O-])c1ccc2[nH]ccc2c1",
    "C[C@H]1CC[C@@H](O)CC1",
    "N[C@@H](Cc1ccccc1)C(=O)N1CCC[C@H]1/C=C\\F",
    "[2H]C([H])(F)Cl",
]


@pytest.fixture
def read(tmp_path):
    return lambda text, **options: load(saved(tmp_path, "m.csv", text), **options)


def with_columns(header, *rows):
    return "\n".join([f"smiles,{header}", *(f"{'C' * n},{row}" for n, row in enumerate(rows, 1))])


def test_atoms_and_bonds(read):
    data = read("smiles\nOC=[NH2+]\nc1ccccc1\n")
    assert labels_of(data[:1], "node") == [
        ("O", 0, 2, 1, 0, "SP2", 0, 0, ""),
        ("C", 0, 3, 1, 0, "SP2", 0, 0, ""),
        ("N", 1, 3, 2, 0, "SP2", 0, 0, ""),
    ]
    assert edges_of(data[0]) == [(0, 1), (1, 0), (1, 2), (2, 1)]
    assert [bond[0] for bond in labels_of(data[:1], "edge")] == ["SINGLE"] * 2 + ["DOUBLE"] * 2
    assert set(labels_of(data[1:], "edge")) == {("AROMATIC", 1, "")}
    assert data.y is None


def bonded_labels(data):
    nodes, ends = labels_of(data, "node"), data.whole.edge_index.T.tolist()
    bonds = zip(ends, labels_of(data, "edge"), strict=True)
    return Counter((nodes[u], bond, nodes[v]) for (u, v), bond in bonds)


@pytest.mark.parametrize("smiles", MOLECULES)
def test_the_spelling_of_a_molecule_does_not_matter(read, smiles):
    molecule = Chem.MolFromSmiles(smiles)
    spellings = [
        smiles,
        *Chem.MolToRandomSmilesVect(molecule, 8, randomSeed=1),
        Chem.MolToSmiles(molecule, kekuleSmiles=True),
        Chem.MolToSmiles(Chem.AddHs(molecule)),
    ]
    data = read("\n".join(["smiles", *spellings]))
    assert data.sizes().eq(molecule.GetNumAtoms()).all()
    assert all(bonded_labels(data[[i]]) == bonded_labels(data[:1]) for i in range(len(data)))
    assert len(scaffolds(data).unique()) == 1


def test_stereoisomers_differ(read):
    data = read("smiles\nC[C@H](N)C(=O)O\nC[C@@H](N)C(=O)O\nC/C=C/C\nC/C=C\\C\n")
    assert [labels_of(data[[i]], "node")[1][-1] for i in (0, 1)] == ["S", "R"]
    assert [labels_of(data[[i]], "edge")[2][-1] for i in (2, 3)] == ["E", "Z"]


def test_scaffolds_part_molecules_as_rdkit_does(read):
    molecules = [*MOLECULES, "Cc1ccccc1", "Oc1ccccc1N", "Cn1cccc1", "c1cc[nH]c1", "O=C1CCCCC1"]
    data = read("\n".join(["smiles", "oops", *molecules]), skip_bad=True)
    expected, found = list(map(MurckoScaffoldSmiles, molecules)), scaffolds(data).tolist()
    assert list(map(found.index, found)) == list(map(expected.index, expected))
    assert scaffolds(data[[7, 0, 6]]).tolist() == [1, 0, 1]
    with pytest.raises(DataError, match="scaffolds need SMILES"):
        scaffolds(load("csl"))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";").replace("0.", "0,").replace("2.", "2,"),
        TABLE.replace(",", "\t").replace("smiles", "Canonical SMILES").replace("test", "Test"),
        "SMILES, by hand\n\n" + TABLE.replace("\n", "\n,,\n\n"),
        ",smiles,logp,split\n0,CCO,-0.25,train\n1,c1ccccc1,2.5,test\n2,[Na+].[Cl-],NaN,val\n",
        TABLE.replace(",,", ",#N/A,").replace(",", " , "),
        TABLE.replace(",,", ",-,").replace("2.5", '"2,5"').replace("-0", "−0"),
    ],
    ids=range(7),
)
def test_tables_as_people_save_them(read, text):
    clean = content(read(TABLE))
    assert (clean["y"], clean["split"]) == ([[-0.25], [2.5], [None]], [0, 2, 1])
    assert content(read(text)) == clean


def test_smi_files(tmp_path):
    data = load(saved(tmp_path, "a.smi.gz", gzip.compress(b"CCO ethyl alcohol\n\nC\tmethane\n")))
    assert (data.origin.names, data.sizes().tolist(), data.y) == (("CCO", "C"), [3, 1], None)
    assert targets_of(load(saved(tmp_path, "b.smi", "SMILES Name y\nCC a 1\nC b 0\n"))) == [1, 0]


@pytest.mark.parametrize(
    ("text", "options", "names", "y"),
    [
        (with_columns("Tox", "b", "", "a", "b"), {}, ("Tox",), ["b", None, "a", "b"]),
        (with_columns("tox", "1.0", "NA", "FALSE"), {}, ("tox",), [1, None, 0]),
        (with_columns("a,b,mol_id", "1,,7", "0,1,8"), {}, ("a", "b"), [[1, None], [0, 1]]),
        (with_columns("mass,Label", "1.5,x", "2.5,y"), {}, ("Label",), ["x", "y"]),
        (with_columns("kind,on", "CI,0", "CA,1", "CM,1", "CI,0"), {}, ("on",), [0, 1, 1, 0]),
        (with_columns("drug,y0", "aspirin,0.5", "ether,1"), {}, ("y0",), [[0.5], [1]]),
        (with_columns("A,B", "1.5,2"), {"targets": "b, a"}, ("B", "A"), [[2, 1.5]]),
        (with_columns('"a, b",c', "1.5,2"), {"targets": "A, b"}, ("a, b",), [[1.5]]),
        (with_columns("a,b", "1.5,2"), {"targets": []}, (), None),
        (with_columns("n", 46, 78, 92), {"target_kind": "regression"}, ("n",), [[46], [78], [92]]),
        (with_columns("n", 1, 0), {"target_kind": "multilabel"}, ("n",), [[1], [0]]),
        (with_columns("n", 1, 2, "2a"), {"target_kind": "classes"}, ("n",), [1, 2, "2a"]),
    ],
    ids=range(12),
)
def test_targets(read, text, options, names, y):
    data = read(text, **options)
    assert (data.schema.targets, targets_of(data)) == (names, y)
    assert not names or data.notes[0].startswith(f"target: {', '.join(names)}")
    binary = y is not None and all(isinstance(r, list) and set(r) <= {0, 1, None} for r in y)
    assert data.schema.multilabel == binary


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (with_columns("a,b", "1.5,1", "2,0"), {}, r"any of a, b could .* \(--target\)"),
        (with_columns("a,b", "1.5,1"), {"targets": "c"}, "no target 'c'; there are a, b"),
        (with_columns("a,b", "1,0"), {"targets": "a,b", "target_kind": "classes"}, "one column"),
        (with_columns("n", *range(30), *range(30)), {}, "30 different whole numbers"),
        (with_columns("y", 1.5, "inf"), {}, "line 3: y is inf"),
        (with_columns("y", 1.5, "1e39"), {}, "line 3: .* not a finite float32"),
        (with_columns("y", 0, 1, ">1"), {}, "line 4: y is '>1'"),
        (with_columns("y", "5%", "7%"), {}, "2 of 2 rows cannot be read"),
        (with_columns("y", '"1,234"', 7), {}, "line 2: .* decimals or thousands"),
        (with_columns("y", "Active", "active"), {}, "both 'Active' and 'active'"),
        (with_columns("y", '"a', "b"), {}, "line 2: a quote is not closed"),
        (with_columns("y,Y", "1,1"), {}, "two columns are named y"),
        ("smiles\nC1\nxx\n", {"skip_bad": True}, "2 of 2 rows cannot be read"),
        ("smiles\n" + "C" * 5001, {}, "5,001 characters"),
        ("smiles\n" + "C" * 1001, {}, "over 1,000 atoms"),
    ],
    ids=range(15),
)
def test_what_is_unclear_is_refused(read, text, options, message):
    with pytest.raises(DataError, match=message):
        read(text, **options)


def test_bad_rows(read, capfd):
    text = "smiles,y,group\nCC,a,g\nC1C,b,g\n\n,a,g\nCC O,a,\nN,c,\nS,a,g,x\nC(C)(C)(C)(C)C,a,g\n"
    with pytest.raises(DataError, match=r"4 of 7 rows .* line 3: 'C1C'.* line 5: .*--skip-bad"):
        read(text)
    data = read(text, skip_bad=True)
    assert data.origin.names == ("CC", "C1C", "", "CC O", "N", "S", "C(C)(C)(C)(C)C")
    assert [cause[:6] for cause in data.origin.problems.values()] == [f"line {n}" for n in "3568"]
    assert data.field("row").tolist() == [0, 4, 6]
    assert (targets_of(data), data.schema.classes) == (["a", "c", "a"], ("a", "c"))
    first, alone, last = data.field("group").tolist()
    assert first == last != alone
    assert "valences, and were read as written: lines 9" in data[1:].notes[1]
    assert "left out 4 of 7" in data.notes[2] and data[2:].field("row").tolist() == [6]
    assert capfd.readouterr() == ("", "")


def test_a_bad_target_takes_its_molecule_along(read):
    data = read("smiles,y\nCO,0.5\nCCBr,high\nN=O,1.5\n", skip_bad=True)
    assert content(data) == content(read("smiles,y\nCO,0.5\nN=O,1.5\n"))
    assert data.schema.node_vocabularies[0] == ("C", "N", "O")


@pytest.mark.parametrize(
    ("text", "y"),
    [
        ("smiles\nO\n", None),
        ("smiles,b,a,c\nO,,,3.5\n", None),
        ('smiles,a,b\nO,"1,234",1\n', None),
        ("B,Smiles,split\n1,O,later\n", [[None, 1]]),
        ("smiles,b,a\nO,7,0\nC,inf,soon\n", [[0, None], [None, None]]),
    ],
)
def test_targets_never_stop_a_prediction(read, text, y):
    like = read(with_columns("a,b", "1,0", "0,")).schema
    data = read(text, like=like)
    assert targets_of(data) == y
    assert recoded(data, like).whole.edge_label.shape == (0, 3)


def workbook(text):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["About this file"])
    sheet = book.create_sheet()
    for row in (["Results, 2024"], [], *(line.split(",") for line in text.splitlines())):
        sheet.append([float(cell) if cell[-1:] == "5" else cell or None for cell in row])
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("m.csv", lambda text: text.replace(",", "\t").encode("utf-16")),
        (
            "m.csv",
            lambda text: text.replace("\n", ",µM\n").replace("µM", "Note", 1).encode("cp1252"),
        ),
        ("m.txt", lambda text: text.replace(",", "\t")),
        ("m.txt", lambda text: text.replace(",", "\t").encode("utf-16")),
        ("m.xlsx", workbook),
        ("m.parquet", lambda text: pd.read_csv(io.StringIO(text)).to_parquet()),
    ],
    ids=range(6),
)
def test_exports(tmp_path, read, name, save):
    assert content(load(saved(tmp_path / "export", name, save(TABLE)))) == content(read(TABLE))


def test_frames_and_lists(read):
    clean, smiles = content(read(TABLE)), ["CCO", "c1ccccc1", "[Na+].[Cl-]"]
    frame = pd.read_csv(io.StringIO(TABLE))
    for one in (frame, frame.set_index("smiles"), frame.astype(object), pl.from_pandas(frame)):
        assert content(load(one)) == clean
    renamed = frame.rename(columns={"smiles": "Structure"})
    schema = load(renamed, columns={"structure": "smiles"}).schema
    assert content(load(renamed, like=schema)) == content(load(frame, like=schema)) == clean
    for items in (smiles, frame["smiles"], list(map(Chem.MolFromSmiles, smiles))):
        assert content(load(items))["node_label"] == clean["node_label"]
    assert load(["C", None, "C1"], skip_bad=True).origin.problems.keys() == {1, 2}
    with pytest.raises(DataError, match=r"no column is named smiles; .* Structure, logp"):
        load(renamed)
    with pytest.raises(DataError, match="there is no column 'other'"):
        load(frame, columns="other=ignore")


def test_sd_files(tmp_path, read):
    text = io.StringIO()
    with Chem.SDWriter(text) as writer:
        for number, smiles in enumerate(MOLECULES):
            molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
            molecule.SetProp("logp", str(number + 0.5))
            writer.write(molecule)
    data = load(saved(tmp_path, "m.sdf", text.getvalue() + "broken\n$$$$\n"), skip_bad=True)
    expected = read("\n".join(["smiles", *MOLECULES]))
    assert all(bonded_labels(data[[i]]) == bonded_labels(expected[[i]]) for i in range(len(data)))
    assert targets_of(data) == [[number + 0.5] for number in range(6)]
    assert data.origin.problems == {6: "record 7: RDKit could not read the molecule"}


@pytest.mark.parametrize(
    "classes",
    [["no"] * 5 + ["mild", "severe"], ["no", "mild"] + ["severe"] * 5, ["5-HT1A", "5-HT2A", "D2"]],
)
def test_classes_keep_their_names(read, classes):
    data = read(with_columns("y", *classes))
    assert targets_of(data) == classes
    few = with_columns("y", classes[0], classes[0])
    assert targets_of(read(few, like=data.schema)) == classes[:1] * 2
    assert targets_of(recoded(read(few), data.schema)) == classes[:1] * 2


def test_censored_values_are_counted(read):
    text = with_columns(
        "Standard Relation,Standard Value", "'=',1.5", "'>',10.5", "'<',0.5", ",2.5"
    )
    assert "Standard Relation marks 2 value(s)" in " ".join(
        read(text, targets="standard value").notes
    )


def test_several_processes_parse_as_one_does():
    smiles, threads = [*MOLECULES, "C1"] * 150, torch.get_num_threads()
    found = []
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            data = load(smiles, skip_bad=True)
            found.append((content(data), data.origin, scaffolds(data).tolist()))
    finally:
        torch.set_num_threads(threads)
    assert found[0] == found[1]


def test_a_frame_with_numbered_columns_and_intervals():
    frame = pd.DataFrame({"smiles": ["C", "CC", "CO", "CN"], 0: pd.cut([1, 2, 3, 4], [0, 2, 4])})
    assert load(frame, targets=[0]).schema.classes == ("(0, 2]", "(2, 4]")
