"""From a CSV of SMILES to a saved model and its predictions. Needs the extras smiles and save."""

from pathlib import Path

import gnnops
from gnnops import training

# Is there a ring of five? Counting neighbours cannot tell, but counting cycles can.
rows = [
    f"{'C' * chain}{tip}C1{'C' * (ring - 1)}1,{int(ring == 5)}"
    for ring in (4, 5, 6)
    for chain in range(8)
    for tip in "CNOS"
]
Path("molecules.csv").write_text("\n".join(["smiles,five_ring", *rows]))

data = gnnops.data.load("molecules.csv")
model = gnnops.models.create("gsn", data, hidden=16, layers=2)
result = training.fit(model, data, training.random_split(data), epochs=20, batch_size=8, lr=0.01)
print(f"test {result.metric}: {result.test:.2f}")
training.save(model, "ring-model")

Path("new.csv").write_text("smiles\nOC1CCCC1\nNC1CCCCC1\nC1CC\n")
model = training.load("ring-model")
new = gnnops.data.load("new.csv", like=model.schema, skip_bad=True)
print(training.predictions(model, new).to_csv())
