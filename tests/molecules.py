"""Generated molecules: chains with side groups, of which half carry a planted nitro group."""

import random

import pandas as pd

_UNITS = "C", "C(C)", "C(O)", "C(N)", "C(F)", "C(=O)", "C(c1ccccc1)", "C(C1CC1)"
PLANTED = "C([N+](=O)[O-])"


def frame(count, seed=0):
    """`active` says whether the group is there, and `value` also counts the oxygens."""
    draw, rows = random.Random(seed), []
    for number in range(count):
        units = draw.choices(_UNITS, k=draw.randint(3, 6))
        if active := number % 2:
            units.insert(draw.randint(0, len(units)), PLANTED)
        smiles = "C" + "".join(units)
        rows.append((smiles, active, 3 * active + smiles.count("O") / 4 + 0.01))
    return pd.DataFrame(rows, columns=["smiles", "active", "value"])
