"""``mistlib reproduce``: the AVDA paper's experiments."""

from argparse import Namespace

from mistlib.reproduce import run, summary


def reproduce(args: Namespace) -> None:
    rows = run(
        args.table,
        seeds=args.seeds,
        jobs=args.jobs,
        scheduler=args.scheduler,
        out=args.out,
        device=args.device,
    )
    print(summary(rows))
    if failed := (rows["status"] == "failed").sum():
        raise RuntimeError(f"{failed} of {len(rows)} runs failed; {args.out} has the reasons")
