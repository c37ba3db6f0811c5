"""Measure estimate_mi's time and memory as the rows grow; store them as `estimate_scaling`.

    python benchmarks/estimate_scaling.py

Each run has a new process and one thread. The time is the CPU time of that process's first call.
The memory is its peak, with Python, PyTorch and the data. Runs that the file already holds are
skipped. It needs Linux or macOS.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from math import log
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from mistlib import estimate_mi, mi, results

CASES = [
    *((shape, 1, 10_000) for shape in ("linear", "curved")),
    *((shape, 10, n) for n in (10**4, 10**5, 10**6) for shape in ("linear", "curved")),
]


def run(shape: str, d: int, n: int) -> dict[str, object]:
    """Each column of y is a column of x, or its square, plus noise."""
    torch.set_num_threads(1)
    x, y = np.random.default_rng(0).normal(size=(2, n, d))
    y += x if shape == "linear" else 2 * x**2
    each = log(2) / 2 if shape == "linear" else mi.tasks.further()["square"].mutual_information()
    start = time.process_time()
    result = estimate_mi(x, y, device="cpu")
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    row = {"dependence": shape, "columns": d, "rows": n, "seed": 0, "truth": round(d * each, 5)}
    row |= {"estimate": round(result.value, 5), "chosen": result.method.removeprefix("auto: ")}
    gigabytes = peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    row |= {"seconds": round(seconds, 2), "gigabytes": round(gigabytes, 3)}
    return row | results._provenance()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    default = Path(__file__).parents[1] / "book" / "results" / "estimate_scaling.csv"
    parser.add_argument("--out", type=Path, default=default)
    args = parser.parse_args()
    old = pd.read_csv(args.out).itertuples() if args.out.exists() else ()
    done = {(row.dependence, row.columns, row.rows) for row in old}
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for case in CASES:
            if case not in done:
                results._append(args.out, row := pool.submit(run, *case).result())
                print(*case, f"{row['seconds']} s, {row['gigabytes']} GB", flush=True)
