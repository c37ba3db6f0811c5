"""Adapt between tables of features, with three labels a class; store `table_adaptation`.

    pip install skada skorch
    python benchmarks/table_adaptation.py FOLDER

FOLDER holds office_caltech_surf/{amazon,Caltech10,dslr,webcam}_SURF_L10.mat (Gong et al. 2012)
and amazon_reviews/{books,kitchen}_{train,test}.svmlight.gz (Chen et al. 2012).

Every method gets the whole source and the same target labels. Those come from one fixed part of
the target and the score from the other, whose labels nothing else reads. The parts of a SURF
domain are stratified halves, and both are given as unlabelled rows. The parts of the reviews are
their two files, and the test file is seen only to predict. Runs already stored are skipped.
"""

import argparse
import itertools
import math
import time
import warnings
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.io import loadmat
from sklearn.datasets import load_svmlight_file
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import nn

from mistlib import AVDA, results
from mistlib.avda import few_shot

SHOTS = 3
SURF, REVIEWS = ["amazon", "Caltech10", "dslr", "webcam"], ["books", "kitchen"]
PAIRS = [*itertools.permutations(SURF, 2), *itertools.permutations(REVIEWS, 2)]


@dataclass
class Task:
    """What a method may see, besides the few target labels."""

    source: np.ndarray
    y: np.ndarray
    target: np.ndarray
    scored: np.ndarray

    @cached_property
    def standardized(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The source, target and scored rows, each domain by its own means and deviations."""
        scale = StandardScaler().fit(self.target).transform
        return StandardScaler().fit_transform(self.source), scale(self.target), scale(self.scored)

    @cached_property
    def coral(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The same after CORAL. The reviews are first cut to 800 principal components."""
        from skada import CORALAdapter

        parts = self.standardized
        if self.source.shape[1] > 800:
            pca = PCA(800, iterated_power=2, random_state=0).fit(np.vstack(parts[:2]))
            parts = tuple(map(pca.transform, parts))
        source, target, scored = (x.astype(float) for x in parts)
        domain = np.repeat([1, -2], [len(source), len(target)])
        adapter = CORALAdapter()
        both = adapter.fit_transform(np.vstack([source, target]), sample_domain=domain)
        scored = adapter.transform(scored, sample_domain=np.full(len(scored), -2))
        return both[domain > 0], both[domain < 0], scored


def read(folder: Path, name: str, split: str = "train") -> tuple[np.ndarray, np.ndarray]:
    if name in SURF:
        content = loadmat(folder / "office_caltech_surf" / f"{name}_SURF_L10.mat")
        X, y = content["fts"], content["labels"].ravel()
    else:
        path = folder / "amazon_reviews" / f"{name}_{split}.svmlight.gz"
        X, y = load_svmlight_file(str(path), n_features=5000, zero_based=True, dtype=np.float32)
        X = X.toarray()
    return X.astype(np.float32), np.unique(y, return_inverse=True)[1]


def load(folder: Path, source: str, target: str) -> tuple[Task, np.ndarray, np.ndarray]:
    """The task, the labels to draw shots from (-1 for the other rows), and the scored labels."""
    X, y = read(folder, target)
    if target in REVIEWS:
        scored, truth = read(folder, target, "test")
        return Task(*read(folder, source), X, scored), y, truth
    order = np.random.RandomState(0).permutation(len(y))
    hidden = np.zeros(len(y), bool)
    hidden[order[np.argsort(y[order], kind="stable")[1::2]]] = True
    return Task(*read(folder, source), X, X[hidden]), np.where(hidden, -1, y), y[hidden]


def logistic(parts: Any, y: np.ndarray, few: np.ndarray, *, pooled: bool = False) -> np.ndarray:
    """Logistic regression on all the labels, the source's and the target's."""
    source, target, scored = parts
    X = np.vstack([source, target[few >= 0]])
    if pooled:
        X, scored = map(StandardScaler().fit(X).transform, (X, scored))
    return LogisticRegression(max_iter=1000).fit(X, np.r_[y, few[few >= 0]]).predict(scored)


def dann(task: Task, few: np.ndarray, seed: int) -> np.ndarray:
    """skada's DANN, which reads labels only in the source, so the target's are added to it."""
    from skada.deep import DANN
    from skada.deep.modules import GradientReversalLayer

    class Network(nn.Sequential):
        def forward(self, x: torch.Tensor, sample_weight: None = None) -> torch.Tensor:
            return super().forward(x)

    class Discriminator(nn.Sequential):
        # skada 0.6's default ends in a softmax over one output, which is always 1.
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return super().forward(GradientReversalLayer.apply(x, 1.0))[:, 0].sigmoid()

    torch.manual_seed(seed)
    source, target, scored = task.standardized
    source, y = np.vstack([source, target[few >= 0]]), np.r_[task.y, few[few >= 0]]
    features = nn.Sequential(nn.Dropout(0.4), nn.Linear(source.shape[1], 128), nn.ReLU())
    model = DANN(
        Network(features, nn.Linear(128, y.max() + 1)),
        layer_name="0",
        reg=0.1,
        domain_classifier=Discriminator(nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1)),
        optimizer=torch.optim.Adam,
        lr=1e-3,
        batch_size=64,
        max_epochs=math.ceil(150 * 64 / max(len(source), len(target))),
        train_split=None,
        verbose=0,
    )
    domain = np.repeat([1, -2], [len(source), len(target)])
    model.fit(np.vstack([source, target]), np.r_[y, np.full(len(target), -1)], sample_domain=domain)
    return model.predict(scored, sample_domain=np.full(len(scored), -2))


def avda(task: Task, few: np.ndarray, seed: int) -> np.ndarray:
    model = AVDA(device="cpu", random_state=seed, progress=False)
    return model.fit(task.source, task.y, task.target, few).predict(task.scored)


METHODS = {
    "logistic": lambda t, few, _: logistic((t.source, t.target, t.scored), t.y, few, pooled=True),
    "logistic, raw": lambda t, few, _: logistic((t.source, t.target, t.scored), t.y, few),
    "logistic, per domain": lambda t, few, _: logistic(t.standardized, t.y, few),
    "CORAL": lambda t, few, _: logistic(t.coral, t.y, few),
    "DANN": dann,
    "AVDA": avda,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    default = Path(__file__).parents[1] / "book" / "results" / "table_adaptation.csv"
    parser.add_argument("--out", type=Path, default=default)
    args = parser.parse_args()
    torch.set_num_threads(1)
    old = pd.read_csv(args.out).itertuples() if args.out.exists() else ()
    done = {(row.source, row.target, row.seed, row.method) for row in old}
    for source, target in PAIRS:
        task, allowed, truth = load(args.folder, source, target)
        for seed, method in itertools.product(range(args.seeds), METHODS):
            if (source, target, seed, method) in done:
                continue
            few = np.full(len(allowed), -1)
            shots = few_shot(allowed[allowed >= 0], SHOTS, seed=seed)
            few[allowed >= 0] = [-1 if label is None else label for label in shots]
            start = time.process_time()
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", UserWarning)
                accuracy = 100 * np.mean(METHODS[method](task, few, seed) == truth)
            row = {"source": source, "target": target, "shots": SHOTS, "seed": seed}
            row |= {"method": method, "accuracy": round(accuracy, 2), "scored_rows": len(truth)}
            row |= {"seconds": round(time.process_time() - start, 2), "warnings": len(caught)}
            results._append(args.out, row | {"skada": version("skada")} | results._provenance())
            print(f"{source} to {target}, seed {seed}, {method}: {accuracy:.1f}", flush=True)


if __name__ == "__main__":
    main()
