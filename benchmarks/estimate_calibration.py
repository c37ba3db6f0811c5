"""Repeat estimate_mi on small samples, and store the rows as `estimate_calibration`.

    python benchmarks/estimate_calibration.py

Each case is drawn 200 times with 500 rows. The rows give the size and power of the p-value and
the coverage of the interval. Runs that the file already holds are skipped.
"""

import argparse
from math import log, sqrt
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from mistlib import estimate_mi, mi, results

SQUARE = mi.tasks.further()["square"]


def normal(rho: float):
    def draw(rng: np.random.Generator, n: int):
        x, noise = rng.normal(size=(2, n))
        return x, rho * x + sqrt(1 - rho**2) * noise

    return log(1 / (1 - rho**2)) / 2, draw


def mixed(rng: np.random.Generator, n: int):
    x = {"label": rng.choice(list("abcd"), n), "size": rng.standard_cauchy(n)}
    return x, np.maximum(rng.normal(size=n), 0)


def square(rng: np.random.Generator, n: int):
    return SQUARE.sample([n], seed=int(rng.integers(2**62))).values()


CASES = {
    "independent normals": normal(0.0),
    "correlation 0.2": normal(0.2),
    "independent, mixed types": (0.0, mixed),
    "parabola": (SQUARE.mutual_information(), square),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--rows", type=int, default=500)
    default = Path(__file__).parents[1] / "book" / "results" / "estimate_calibration.csv"
    parser.add_argument("--out", type=Path, default=default)
    args = parser.parse_args()
    torch.set_num_threads(1)
    old = pd.read_csv(args.out).itertuples() if args.out.exists() else ()
    done, provenance = {(row.case, row.rows, row.seed) for row in old}, results._provenance()
    for number, (case, (truth, draw)) in enumerate(CASES.items()):
        for seed in range(args.runs):
            if (case, args.rows, seed) in done:
                continue
            x, y = draw(np.random.default_rng([number, seed]), args.rows)
            result = estimate_mi(x, y, seed=seed, device="cpu")
            numbers = np.round([truth, result.value, *result.interval, result.p_value], 5)
            row = {"case": case, "rows": args.rows, "seed": seed}
            row |= zip(["truth", "estimate", "low", "high", "p_value"], numbers, strict=True)
            results._append(args.out, row | {"warned": bool(result.warnings)} | provenance)
        print(case, "done", flush=True)
