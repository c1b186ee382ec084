"""Molecular graphs and scaffolds from SMILES, through RDKit."""

from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnops._extras import require
from gnnops.data.columns import Column, is_missing, positions
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError

_LONGEST, _MOST_ATOMS = 5000, 1000  # RDKit's time for a scaffold is cubic in the atoms
_CIP_STEPS = 1_250_000  # RDKit's own suggestion, about a second

# Each column's getter. All answer with small whole numbers.
_ATOM = {
    "element": "GetAtomicNum",
    "charge": "GetFormalCharge",
    "degree": "GetTotalDegree",
    "hydrogens": "GetTotalNumHs",
    "radicals": "GetNumRadicalElectrons",
    "hybridization": "GetHybridization",
    "aromatic": "GetIsAromatic",
    "ring": "IsInRing",
}
_BOND = {"bond": "GetBondType", "conjugated": "GetIsConjugated"}
_ENDS = {"begin": "GetBeginAtomIdx", "end": "GetEndAtomIdx"}
_DESCRIPTORS = ("", "R", "S", "r", "s", "E", "Z", "e", "z", "M", "P", "m", "p")


class Molecules:
    """Gathers the atoms and bonds of one molecule after another."""

    def __init__(self) -> None:
        self._chem = chem = require("rdkit.Chem", "smiles")
        self._options = chem.SmilesParserParams()
        # With parseName, "CC O" would be ethane.
        self._options.sanitize = self._options.removeHs = self._options.parseName = False
        self._atoms = {name: (getattr(chem.Atom, f), array("h")) for name, f in _ATOM.items()}
        self._bonds = {
            name: (getattr(chem.Bond, f), array("h")) for name, f in (_BOND | _ENDS).items()
        }
        self._chirality, self._stereo = array("h"), array("h")
        self.sizes, self.bond_counts = array("q"), array("q")

    def parse(self, text: str) -> tuple[Any, bool]:
        """The molecule, and whether its valences pass RDKit's check. Raises a ValueError."""
        chem = self._chem
        if is_missing(text):
            raise ValueError("the SMILES is missing")
        if len(text) > _LONGEST:
            raise ValueError(f"the SMILES has {len(text):,} characters, over {_LONGEST:,}")
        every, valence = chem.SANITIZE_ALL, chem.SANITIZE_PROPERTIES
        for steps in (every, every ^ valence):
            try:
                plain = text.isascii() and text.isprintable()
                molecule = chem.MolFromSmiles(text, self._options) if plain else None
                if molecule is None or not molecule.GetNumAtoms():
                    raise ValueError("its syntax is wrong")
                if molecule.GetNumAtoms() > _MOST_ATOMS:
                    raise ValueError(f"it has over {_MOST_ATOMS:,} atoms")
                if molecule.GetNumHeavyAtoms() < molecule.GetNumAtoms():
                    molecule = chem.RemoveHs(molecule, sanitize=False)
                chem.SanitizeMol(molecule, steps)
                return molecule, steps == every
            except (ValueError, RuntimeError) as error:
                cause = " ".join(str(error).split())[:80]
        raise ValueError(f"{text[:40]!r} is no usable molecule ({cause})")

    def add(self, text: str) -> bool:
        """Returns whether the valences are usual. Adds nothing if it raises a ValueError."""
        molecule, usual = self.parse(text)
        # Iterating over GetAtoms() takes several times as long, as does a loop in Python.
        atoms = list(map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms())))
        bonds = list(map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())))
        spatial = "@" in text or "/" in text or "\\" in text
        try:
            if spatial:  # R, S, E and Z, unlike RDKit's tags, do not depend on the atoms' order
                self._chem.AssignStereochemistry(molecule, cleanIt=True, force=True)
                self._chem.AssignCIPLabels(molecule, maxRecursiveIterations=_CIP_STEPS)
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:80]
            raise ValueError(f"the stereochemistry of {text[:40]!r} fails ({cause})") from None
        for items, columns, codes in (
            (atoms, self._atoms, self._chirality),
            (bonds, self._bonds, self._stereo),
        ):
            for get, values in columns.values():
                values.extend(map(get, items))
            codes.extend(map(_descriptor, items) if spatial else [0] * len(items))
        self.sizes.append(len(atoms))
        self.bond_counts.append(len(bonds))
        return usual

    def ends(self) -> Any:
        """[2, bonds], counted within each molecule."""
        return np.array([self._bonds[name][1] for name in _ENDS], np.int64)

    def labels(self) -> tuple[list[Column], list[Column]]:
        """The columns of the atoms and of the bonds."""
        chem = self._chem
        meanings = {
            "element": chem.GetPeriodicTable().GetElementSymbol,
            "hybridization": lambda code: chem.HybridizationType.values[code].name,
            "bond": lambda code: chem.BondType.values[code].name,
            "chirality": _DESCRIPTORS.__getitem__,
            "stereo": _DESCRIPTORS.__getitem__,
        }

        def column(name: str, cells: Any) -> Column:
            values, codes = np.unique(np.array(cells), return_inverse=True)
            return Column(name, list(map(meanings.get(name, int), values.tolist())), codes)

        atoms = [column(name, self._atoms[name][1]) for name in _ATOM]
        bonds = [column(name, self._bonds[name][1]) for name in _BOND]
        return [*atoms, column("chirality", self._chirality)], [
            *bonds,
            column("stereo", self._stereo),
        ]


def _descriptor(item: Any) -> int:
    code = item.GetProp("_CIPCode") if item.HasProp("_CIPCode") else ""
    return _DESCRIPTORS.index(code) if code in _DESCRIPTORS else 0


@contextmanager
def quiet_molecules() -> Iterator[Molecules]:
    """RDKit would print what the reader reports itself."""
    blocked = require("rdkit.rdBase", "smiles").BlockLogs()
    try:
        yield Molecules()
    finally:
        del blocked


def scaffolds(data: Dataset) -> Tensor:
    """One int64 for each graph, equal where the Bemis-Murcko scaffolds are.

    Stereochemistry does not count, and all molecules without a ring share one scaffold.
    """
    rows = data.field("row")
    if data.origin is None or data.origin.key != "smiles" or rows is None:
        raise DataError(f"{data.name}: scaffolds need SMILES, and this data was not read from any")
    chem, names = require("rdkit.Chem", "smiles"), data.origin.names

    with quiet_molecules() as molecules:

        def scaffold(text: str) -> str:
            molecule = molecules.parse(text)[0]
            chem.RemoveStereochemistry(molecule)
            core = chem.MurckoDecompose(molecule)
            core.UpdatePropertyCache(strict=False)
            chem.FastFindRings(core)
            return chem.MolToSmiles(core, isomericSmiles=False)

        found = Column.of("smiles", (names[row] for row in rows.tolist())).map(scaffold)
    return torch.from_numpy(positions(found, sorted(found.values)))
