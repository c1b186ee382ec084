"""A small valid input of each file format, and ways to damage it."""

import gzip
import io
import re
import zipfile

from tests.data.formats import test_formats, test_tu
from tests.data.helpers import OGB
from tests.data.tables import test_graph_tables

SMILES = (
    "smiles,name,a,b,split,group\n"
    "C[C@H](N)C(=O)O,x,1,0,train,1\nc1ccc2[nH]ccc2c1,y,,1,val,1\nF/C=C/Cl.[2H+],z,0,0,test,2\n"
)
LISTS = {
    "edges.txt": "# comment\n1 2 0.5\n2 3 1\n10 1 2\n",
    "labels.csv": "node,class\n1,a\n3,b\n",
    "features.csv": "1,0.5\n2,1\n3,2\n10,3\n",
}
# For each format, its files and the one to open; "" is their folder.
FORMATS = {
    "tu": ({f"T_{part}.txt": text for part, text in test_tu.FILES.items()}, ""),
    "graph6": ({"a.g6": "Bw\nD?{\n~??@\n", "a_labels.txt": "0\n1\n0\n"}, "a.g6"),
    "adjacency lists": ({"a.txt": test_formats.LISTS}, "a.txt"),
    "molecule lists": ({"a.csv": test_formats.TABLE}, "a.csv"),
    "smiles": ({"a.csv.gz": SMILES}, "a.csv.gz"),
    "smi": ({"a.smi": "CCO one\nC1CC1 two\n"}, "a.smi"),
    "tables": (test_graph_tables.SET, ""),
    "ogb": ({f"{name}.csv.gz": text for name, text in OGB.items()}, ""),
    "one graph's tables": (test_graph_tables.ONE, ""),
    "edge list": (LISTS, "edges.txt"),
}
_WORDS = [
    *',;\t|" #%\n\r.-+e012~@=()[]*\0\ufeff−é²٣',
    *("", "", "nan", "inf", "NA", "1,234", "1e39", "1e999", "-1", "0.5", "yes", "test", "1e+05"),
    *(str(2**power + step) for power in (20, 31, 32, 53, 63, 64) for step in (-1, 0)),
    *("y", "x", "label", "graph", "node", "source", "target", "smiles", "split", "9" * 5000),
]


def damaged(rng, text):
    """One change, to a character, a cell, a line or a column."""
    kind = rng.randrange(6)
    parts = re.split((r"()", r"([,\s])", r"([,\s])", r"(\n)", r"(\n)", r"(\n)")[kind], text)
    at = rng.randrange(0, len(parts), 2)
    if kind < 3:
        parts[at] = rng.choice(_WORDS if kind < 2 else parts)
    elif kind == 3:
        parts[at] = rng.choice(["", rng.choice(parts), (parts[at] + "\n") * rng.choice([2, 150])])
    elif kind == 4:
        return text[: rng.randrange(len(text) + 1)]
    else:
        word = rng.choice(_WORDS)
        return rng.choice([text.replace("\n", f",{word}\n"), text.replace(",", word)])
    return "".join(parts)


def _flipped(rng, content, chance):
    content = bytearray(content)
    while content and rng.random() < chance:
        content[rng.randrange(len(content))] = rng.randrange(256)
    return bytes(content)


def write(rng, folder, name, changes):
    """Writes the files of a format with this many changes, and returns the path to open."""
    files, opened = FORMATS[name]
    files, noise = dict(files), 0.03 if changes else 0
    for file in rng.choices(list(files), k=changes):
        files[file] = damaged(rng, files[file])
    contents = {
        file: _flipped(rng, gzip.compress(text.encode(), mtime=0), noise)
        if file.endswith(".gz")
        else _flipped(rng, text.encode(), noise)
        for file, text in files.items()
        if rng.random() >= noise / 2
    }
    if not opened and rng.random() < 0.2:
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            for file, content in contents.items():
                archive.writestr(zipfile.ZipInfo(file), content, zipfile.ZIP_DEFLATED)
        contents, opened = {"a.zip": _flipped(rng, packed.getvalue(), noise * 20)}, "a.zip"
    for file, content in contents.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_bytes(content)
    return folder / opened
