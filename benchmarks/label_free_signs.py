"""Diagnose 20 short AVDA runs, good and bad, on the offline digits; store `label_free_signs`.

    python benchmarks/label_free_signs.py

Each run adapts mnist5k to optdigits, and is then diagnosed and scored on the test splits. The list
of runs was fixed before any was scored. Runs that the file already holds are skipped.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import pandas as pd
import torch

from mistlib import AVDA, avda, datasets, results

# `shots` and `mislabeled` describe the target's labels; the rest are arguments of AVDA.
BASE = {"shots": 1, "mislabeled": 0, "pretrain_steps": 100, "steps": 200}
RUNS = {
    "strong": {},
    "no target labels": {"shots": 0},
    "five shots": {"shots": 5},
    "no discriminator": {"adversarial_weight": 0},
    "no guessed labels": {"pseudo_label_weight": 0},
    "no guesses or labels": {"pseudo_label_weight": 0, "shots": 0},
    "no augmentation": {"augment": False},
    "no augmentation or labels": {"augment": False, "shots": 0},
    "no pretraining or labels": {"pretrain_steps": 0, "shots": 0},
    "no adaptation": {"steps": 0},
    "stopped early": {"pretrain_steps": 15, "steps": 15},
    "low rate": {"learning_rate": 1e-4},
    "high rate": {"learning_rate": 0.05},
    "heavy reconstruction": {"reconstruction_weight": 5},
    "heavy discriminator": {"adversarial_weight": 100},
    "heavy guesses": {"pseudo_label_weight": 300, "shots": 0},
    "mostly unsupervised": {"gamma": 0.02, "pseudo_label_weight": 0},
    "two dimensions": {"latent_dim": 2},
    "three wrong labels": {"mislabeled": 3},
    "ten wrong labels": {"mislabeled": 10},
}


def run(name: str, seed: int, device: str) -> dict[str, object]:
    settings = BASE | RUNS[name]
    row: dict[str, object] = {"run": name, "seed": seed, "settings": json.dumps(settings)}
    (X, y), (X_test, y_test) = (datasets.load("optdigits", split) for split in ("train", "test"))
    shots, wrong = settings.pop("shots"), settings.pop("mislabeled")
    # The labels of the first `wrong` classes each move on to the next of them.
    few = [
        (k + 1) % wrong if k is not None and k < wrong else k
        for k in avda.few_shot(y, shots, seed=seed)
    ]
    model = AVDA(**settings, device=device, random_state=seed, progress=False)
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # many are meant to fail
        model.fit(*datasets.load("mnist5k", "train"), X_target=X, y_target=few)
    seconds = time.process_time() - start
    X_source, y_source = datasets.load("mnist5k", "test")
    table = model.diagnose(X_test, y_test, X_source=X_source, y_source=y_source)
    row |= {"accuracy": round(model.score(X_test, y_test), 5), **table["value"].round(5).to_dict()}
    return row | {"seconds": round(seconds, 2)} | results._provenance(device)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    default = Path(__file__).parents[1] / "book" / "results" / "label_free_signs.csv"
    parser.add_argument("--out", type=Path, default=default)
    args = parser.parse_args()
    torch.set_num_threads(1)
    done = set(pd.read_csv(args.out)["run"]) if args.out.exists() else set()
    for seed, name in enumerate(RUNS):
        if name not in done:
            results._append(args.out, row := run(name, seed, args.device))
            print(f"{name}: accuracy {row['accuracy']} in {row['seconds']} s", flush=True)
