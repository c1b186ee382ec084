"""Molecular graphs and scaffolds from SMILES, through RDKit, on all cores."""

import multiprocessing
import signal
import warnings
from array import array
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnops._extras import require
from gnnops._progress import progress
from gnnops.data.columns import Column, Integers
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError
from gnnops.data.tables.cells import MISSING

_LONGEST, _MOST_ATOMS = 5000, 1000  # RDKit's time for a scaffold is cubic in the atoms
_CIP_STEPS = 1_250_000  # RDKit's own suggestion, about a second
_CHUNK = 256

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
_BOND |= {"begin": "GetBeginAtomIdx", "end": "GetEndAtomIdx"}
_DESCRIPTORS = ("", "R", "S", "r", "s", "E", "Z", "e", "z", "M", "P", "m", "p")


class Molecules(NamedTuple):
    """The arrays are of the molecules without a problem. Positions count all."""

    sizes: Integers
    bond_counts: Integers
    ends: Integers  # [2, bonds], counted within each molecule
    atoms: list[Column]
    bonds: list[Column]
    problems: dict[int, str]
    unusual: list[int]  # those that fail only the check of their valences


def parse_all(texts: Sequence[str]) -> Molecules:
    chem, chunks = require("rdkit.Chem", "smiles"), _in_chunks(_parse_chunk, texts, "reading")
    cells = {key: np.concatenate([one[key] for one, _ in chunks]) for key in chunks[0][0]}
    meanings = {
        "element": chem.GetPeriodicTable().GetElementSymbol,
        "hybridization": lambda code: chem.HybridizationType.values[code].name,
        "bond": lambda code: chem.BondType.values[code].name,
        **dict.fromkeys(["chirality", "stereo"], _DESCRIPTORS.__getitem__),
    }
    atoms, bonds = (
        [Column.of_array(name, cells[name]).map(meanings.get(name, int)) for name in names]
        for names in ([*_ATOM, "chirality"], ["bond", "conjugated", "stereo"])
    )
    outcomes = list(enumerate(outcome for _, own in chunks for outcome in own))
    return Molecules(
        cells["atoms"].astype(np.int64),
        cells["bonds"].astype(np.int64),
        np.array([cells["begin"], cells["end"]], np.int64),
        atoms,
        bonds,
        {place: cause for place, cause in outcomes if isinstance(cause, str)},
        [place for place, usual in outcomes if usual is False],
    )


def scaffolds(data: Dataset) -> Tensor:
    """One int64 for each graph, equal where the Bemis-Murcko scaffolds are.

    Stereochemistry does not count, and all molecules without a ring share one scaffold.
    """
    rows = data.field("row")
    if data.origin is None or data.origin.key != "smiles" or rows is None:
        raise DataError(f"{data.name}: scaffolds need SMILES, and this data was not read from any")
    chunks = _in_chunks(_scaffolds, [data.origin.names[row] for row in rows.tolist()], "scaffolds")
    found = Column.of("scaffold", (one for chunk in chunks for one in chunk))
    return torch.from_numpy(found.positions(sorted(found.values)))


def molecule_of(text: str) -> Any:
    """RDKit's molecule, with its atoms in the order of the graph's nodes. Raises a ValueError."""
    with require("rdkit.rdBase", "smiles").BlockLogs():
        return _parse(require("rdkit.Chem", "smiles"), text)[0]


def _in_chunks(work: Callable[[Sequence[str]], Any], texts: Sequence[str], what: str) -> list[Any]:
    """RDKit holds Python's lock, so the work goes to forked processes, one for each thread."""
    chunks = [texts[start : start + _CHUNK] for start in range(0, max(len(texts), 1), _CHUNK)]
    workers, found = min(torch.get_num_threads(), len(chunks) // 2), []
    with ExitStack() as stack:
        stack.enter_context(require("rdkit.rdBase", "smiles").BlockLogs())
        results: Iterable[Any] = map(work, chunks)
        if workers > 1 and not multiprocessing.current_process().daemon:
            context, deaf = multiprocessing.get_context("fork"), (signal.SIGINT, signal.SIG_IGN)
            pool = futures.ProcessPoolExecutor(workers, context, signal.signal, deaf)
            stack.callback(pool.shutdown, cancel_futures=True)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)  # they take no thread's lock
                results = pool.map(work, chunks)
        bar = stack.enter_context(progress(len(texts), what, "molecules"))
        for chunk, result in zip(chunks, results, strict=True):
            found.append(result)
            bar.update(len(chunk))
    return found


def _parse(chem: Any, text: str) -> tuple[Any, bool]:
    """The molecule, and whether its valences pass RDKit's check. Raises a ValueError."""
    if text in MISSING:
        raise ValueError("the SMILES is missing")
    if len(text) > _LONGEST:
        raise ValueError(f"the SMILES has {len(text):,} characters, over {_LONGEST:,}")
    options = chem.SmilesParserParams()
    options.sanitize = options.removeHs = options.parseName = False  # or "CC O" would be ethane
    for steps in (chem.SANITIZE_ALL, chem.SANITIZE_ALL ^ chem.SANITIZE_PROPERTIES):
        try:
            plain = text.isascii() and text.isprintable()
            molecule = chem.MolFromSmiles(text, options) if plain else None
            if molecule is None or not molecule.GetNumAtoms():
                raise ValueError("its syntax is wrong")
            if molecule.GetNumAtoms() > _MOST_ATOMS:
                raise ValueError(f"it has over {_MOST_ATOMS:,} atoms")
            if molecule.GetNumHeavyAtoms() < molecule.GetNumAtoms():
                molecule = chem.RemoveHs(molecule, sanitize=False)
            chem.SanitizeMol(molecule, steps)
            return molecule, steps == chem.SANITIZE_ALL
        except (ValueError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:80]
    raise ValueError(f"{text[:40]!r} is no usable molecule ({cause})")


def _parse_chunk(texts: Sequence[str]) -> tuple[dict[str, Any], list[str | bool]]:
    """The columns of all atoms and bonds; and for each text its fault, or whether it is usual."""
    chem, outcomes = require("rdkit.Chem", "smiles"), list[str | bool]()
    cells = {key: array("h") for key in (*_ATOM, *_BOND, "chirality", "stereo", "atoms", "bonds")}
    for text in texts:
        spatial = "@" in text or "/" in text or "\\" in text
        try:
            molecule, usual = _parse(chem, text)
            if spatial:  # R, S, E and Z, unlike RDKit's tags, do not depend on the atoms' order
                chem.AssignStereochemistry(molecule, cleanIt=True, force=True)
                chem.AssignCIPLabels(molecule, maxRecursiveIterations=_CIP_STEPS)
        except (ValueError, RuntimeError) as error:
            stage = f"the stereochemistry of {text[:40]!r} fails: " * isinstance(
                error, RuntimeError
            )
            outcomes.append(stage + " ".join(str(error).split())[:200])
            continue
        outcomes.append(usual)
        # Iterating over GetAtoms() takes several times as long, as does a loop in Python.
        atoms = list(map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms())))
        bonds = list(map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())))
        for items, kind, getters, count, stereo in (
            (atoms, chem.Atom, _ATOM, "atoms", "chirality"),
            (bonds, chem.Bond, _BOND, "bonds", "stereo"),
        ):
            for name, getter in getters.items():
                cells[name].extend(map(getattr(kind, getter), items))
            cells[stereo].extend(map(_descriptor, items) if spatial else [0] * len(items))
            cells[count].append(len(items))
    return cells, outcomes


def _descriptor(item: Any) -> int:
    code = item.GetProp("_CIPCode") if item.HasProp("_CIPCode") else ""
    return _DESCRIPTORS.index(code) if code in _DESCRIPTORS else 0


def _scaffolds(texts: Sequence[str]) -> list[str]:
    chem, found = require("rdkit.Chem", "smiles"), []
    for text in texts:
        molecule = _parse(chem, text)[0]
        if "[" in text:  # an atom in brackets would keep its hydrogens and its number
            for atom in molecule.GetAtoms() if ":" in text else ():
                atom.SetAtomMapNum(0)
            molecule = _parse(chem, chem.MolToSmiles(molecule, isomericSmiles=False))[0]
        core = chem.MurckoDecompose(molecule)
        core.UpdatePropertyCache(strict=False)
        chem.FastFindRings(core)
        found.append(chem.MolToSmiles(core, isomericSmiles=False))
    return found
