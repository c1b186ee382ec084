"""Whether spreads, explanations and fine-tuning are of use. It prints a line for each finding."""

import argparse
import random
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from rdkit import Chem

import gnnops
from gnnops import training

_UNITS = "C", "C", "C(C)", "C(O)", "C(N)", "C(F)", "C(=O)", "C(c1ccccc1)", "C(C1CC1)", "O", "N"
_PLANTED = {"nitro": "[N+](=O)[O-]", "amide": "C(=O)N(C)C"}  # the second has no atom of its own


def spreads(path: Path, runs: Path) -> None:
    data = gnnops.data.load(path)
    training.compare("gsn+", data, metric="rmse", repeats=3, folder=runs)
    test = data[training.given_split(data).test]
    table = training.predictions(runs, test).to_pandas()
    name = data.schema.targets[0]
    errors = (table[name] - test.y[:, 0].numpy())[table[f"{name} spread"].argsort()].to_numpy()
    fifth = len(errors) // 5
    least, most = (np.sqrt(np.mean(own**2)) for own in (errors[:fifth], errors[-fifth:]))
    print(f"{data.name}: RMSE {least:.3f} at the least spread, and {most:.3f} at the most")
    alkane = training.predictions(runs, "C" * 40).to_pandas().iloc[0]
    print(f"{data.name}: {table.outside.mean():.1%} of the test rows are flagged")
    print(f"{data.name}: C40 has similarity {alkane.similarity}, flagged: {alkane.outside}")


def planted(name: str) -> None:
    draw, group, rows = random.Random(0), Chem.MolFromSmarts(_PLANTED[name]), []
    while len(rows) < 1000:
        units = draw.choices(_UNITS, k=draw.randint(5, 12))
        if active := len(rows) % 2:
            units.insert(draw.randint(0, len(units)), f"C({_PLANTED[name]})")
        smiles = "C" + "".join(units)
        if bool(found := Chem.MolFromSmiles(smiles).GetSubstructMatches(group)) == active:
            rows.append((smiles, active, {atom for match in found for atom in match}))
    frame = pd.DataFrame(rows, columns=["smiles", "active", "atoms"])
    new = frame[800:].query("active == 1")
    for model in ("gsn+", "gin"):
        with tempfile.TemporaryDirectory() as runs:
            training.compare(
                model, gnnops.data.load(frame[:800], targets="active"), epochs=15, folder=runs
            )
            weights = training.explain(training.load_all(runs)[0], list(new.smiles), 1)
        hits = [int(own.argmax()) in atoms for own, atoms in zip(weights, new.atoms, strict=True)]
        print(f"{name}, {model}: the top atom lies in the group {np.mean(hits):.0%} of the time")


def fine_tuning(path: Path, first: Path) -> None:
    """From 200 molecules, of which 40 validate. The test part is the file's own."""
    data = gnnops.data.load(path)
    given, splits = training.given_split(data), []
    for seed in range(5):
        drawn = given.train[np.random.default_rng(seed).permutation(len(given.train))[:200]]
        splits.append(training.Split(drawn[40:], drawn[:40], given.test))
    for what, init in (("afresh", None), ("fine-tuned", first)):
        (row,) = training.compare("gsn+", data, split=splits, metric="rmse", init=init).models
        each = ", ".join(f"{run.test:.3f}" for run in row.runs)
        print(f"{data.name}, {what}: RMSE {row.mean:.3f} ({each}); validation {row.validation:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.decisions", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has ESOL and Lipophilicity")
    parser.add_argument("--out", type=Path, default=Path("build/decisions"), help="%(default)s")
    options = parser.parse_args()
    files = {name: next(options.data.rglob(f"{name}.csv*")) for name in ("ESOL", "Lipophilicity")}
    for name in _PLANTED:
        planted(name)
    for name, path in files.items():
        spreads(path, options.out / name)
    fine_tuning(files["ESOL"], options.out / "Lipophilicity")


if __name__ == "__main__":
    main()
