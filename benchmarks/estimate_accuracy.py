"""Run estimate_mi on tasks with a known answer, and store the rows as `estimate_accuracy`.

    python benchmarks/estimate_accuracy.py --seeds 3
    python benchmarks/estimate_accuracy.py --tasks further
    python benchmarks/estimate_accuracy.py --methods KSG copula Binning DoE InfoNCE PQ Hybrid
    python benchmarks/estimate_accuracy.py --methods torch-mist --peer peer/bin/python

`step_speed.py` says how to install the peer. Its one call runs at its defaults, in a process of
its own, on the same rows in single precision. The time is the call's CPU time on one thread.
Runs that the file already holds are skipped, and one that fails is stored with its error.
"""

import argparse
import csv
import io
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, redirect_stdout
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch


def ours(sample: dict, method: str, seed: int) -> dict[str, object]:
    from mistlib import estimate_mi

    start = time.process_time()
    result = estimate_mi(**sample, method=method, seed=seed, device="cpu")
    seconds = round(time.process_time() - start, 2)
    numbers = np.round([result.value, result.stderr, *result.interval], 5)
    row = dict(zip(["estimate", "stderr", "low", "high"], numbers, strict=True))
    row |= {"chosen": result.method.removeprefix("auto: "), "warnings": " ".join(result.warnings)}
    return row | {"seconds": seconds}


def theirs(sample: dict, peer: subprocess.Popen, seed: int) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        torch.save({name: v.float() for name, v in sample.items()}, path := f"{folder}/rows.pt")
        print(json.dumps([path, seed]), file=peer.stdin, flush=True)
        return json.loads(peer.stdout.readline())


def serve() -> None:
    """In the peer's environment: answer each request on standard input with one line."""
    from torch_mist import estimate_mi

    for line in sys.stdin:
        path, seed = json.loads(line)
        sample = torch.load(path)
        torch.manual_seed(seed)
        np.random.seed(seed)
        row, start = {"chosen": f"torch-mist {version('torch-mist')}"}, time.process_time()
        try:
            with redirect_stdout(io.StringIO()):
                value, _ = estimate_mi((sample["x"], sample["y"]), verbose=False)
            row["estimate"] = round(float(value), 5)
        except (RuntimeError, ValueError, AssertionError) as error:
            row["error"] = repr(error)
        print(json.dumps(row | {"seconds": round(time.process_time() - start, 2)}), flush=True)


def main(args: argparse.Namespace, peer: subprocess.Popen | None) -> None:
    from mistlib import mi, results

    old = csv.DictReader(args.out.read_text().splitlines()) if args.out.exists() else ()
    done = {(row["task"], int(row["rows"]), row["method"], int(row["seed"])) for row in old}
    tasks = getattr(mi.tasks, args.tasks)()
    for seed in range(args.seeds):
        for method in args.methods:
            for name, task in tasks.items():
                if (name, args.rows, method, seed) in done:
                    continue
                row = {"suite": args.tasks, "task": name, "rows": args.rows, "method": method}
                row |= {"seed": seed, "truth": round(task.mutual_information(), 5)}
                row |= dict.fromkeys(["estimate", "stderr", "low", "high", "seconds", "chosen"])
                row |= dict.fromkeys(["warnings", "error"])
                # Many tasks are maps of one another. With one seed they would share their noise.
                sample = task.sample([args.rows], seed=1000 * (seed + 1) + list(tasks).index(name))
                try:
                    is_peer = method == "torch-mist"
                    row |= theirs(sample, peer, seed) if is_peer else ours(sample, method, seed)
                except (FloatingPointError, torch.linalg.LinAlgError) as error:
                    row["error"] = repr(error)
                results._append(args.out, row | results._provenance())
                print(
                    method, name, seed, row["error"] or row["estimate"], row["seconds"], flush=True
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", choices=["beyond_normal", "further"], default="beyond_normal")
    parser.add_argument("--methods", nargs="+", default=["auto"])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--peer", help="the Python of an environment with torch-mist")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    default = Path(__file__).parents[1] / "book" / "results" / "estimate_accuracy.csv"
    parser.add_argument("--out", type=Path, default=default)
    args = parser.parse_args()
    torch.set_num_threads(1)
    if args.serve:
        sys.exit(serve())
    if "torch-mist" in args.methods and not args.peer:
        parser.error("the method torch-mist needs --peer")
    with ExitStack() as stack:
        command, pipe = [args.peer, __file__, "--serve"], subprocess.PIPE
        start = args.peer and subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
        main(args, start and stack.enter_context(start))
