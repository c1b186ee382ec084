"""Asks which methods can tell the classes apart at all, and then trains one of each kind."""

import gnnops

data = gnnops.data.generators.csl(copies=5)
print(gnnops.wl.compare(data, ["wl", "s4", "id-gnn"]), end="\n\n")
print(gnnops.training.compare("gin,id-gnn-fast", data, folds=2, epochs=10, batch_size=8, layers=2))
