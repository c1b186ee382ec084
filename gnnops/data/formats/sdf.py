"""SD files and RDKit's molecules, as tables of their SMILES and their properties."""

from collections.abc import Sequence
from typing import Any

from gnnops._extras import require
from gnnops.data.schema import key_of
from gnnops.data.tables.table import Table


def from_sdf(where: str, text: str, done: int = 0) -> Table:
    """`text` follows `done` records of its file."""
    chem = require("rdkit.Chem", "smiles")
    checked, unchecked = chem.SDMolSupplier(), chem.SDMolSupplier()
    with require("rdkit.rdBase", "smiles").BlockLogs():
        checked.SetData(text)
        unchecked.SetData(text, sanitize=False)  # the reader of SMILES says what is wrong
        molecules = [checked[number] or unchecked[number] for number in range(len(checked))]
    return from_molecules(where, molecules, "record", done)


def from_molecules(where: str, items: Sequence[Any], unit: str = "row", done: int = 0) -> Table:
    """From RDKit's molecules or SMILES. None is a molecule that could not be read."""
    rows = [{"smiles": item} if not hasattr(item, "GetPropNames") else _row(item) for item in items]
    names = list(dict.fromkeys(["smiles", *(name for row in rows for name in row)]))
    table = Table.of(where, names, ([row.get(name) for row in rows] for name in names))
    table.unit, table.lines = unit, table.lines + done
    for number in (number for number, item in enumerate(items) if item is None):
        table.report(number, "RDKit could not read the molecule")
    return table


def _row(molecule: Any) -> dict[str, str]:
    row = {name: molecule.GetProp(name) for name in molecule.GetPropNames()}
    if molecule.HasProp("_Name") and molecule.GetProp("_Name") and "name" not in map(key_of, row):
        row["name"] = molecule.GetProp("_Name")
    own = {name: value for name, value in row.items() if key_of(name) != "smiles"}
    return own | {"smiles": require("rdkit.Chem", "smiles").MolToSmiles(molecule, canonical=False)}
