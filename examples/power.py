"""Asks which methods can tell the classes apart at all, and then trains one of each kind."""

import gnnops

data = gnnops.data.generators.csl()
print(gnnops.wl.compare(data, ["wl", "s4", "id-gnn"]), end="\n\n")
print(gnnops.training.compare("gin,id-gnn-fast", data, folds=3, epochs=20, lr=0.01, layers=2))
