"""Searches a model's options with Optuna, on validation alone. Needs `pip install optuna`."""

import optuna

import gnnops
from gnnops import training

data = gnnops.data.load("motifs")[:300]  # or the path of your own file
split = training.random_split(data, seed=0)


def trained(options: dict) -> training.Result:
    model = gnnops.models.create("gsn+", data, hidden=options["hidden"], layers=options["layers"])
    return training.fit(model, data, split, lr=options["lr"], epochs=2, metric="roc-auc")


def objective(trial: optuna.Trial) -> float:
    trial.suggest_categorical("hidden", [16, 32, 64])
    trial.suggest_int("layers", 1, 4)
    trial.suggest_float("lr", 3e-4, 1e-2, log=True)
    result = trained(trial.params)
    trial.set_user_attr("test", result.test)  # which is read once, for the winner
    return result.validation


study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
study.optimize(objective, n_trials=6)
print(f"best on validation: {study.best_params}")
print(f"its test roc-auc: {study.best_trial.user_attrs['test']:.3f}")
