"""The command ``mistlib``. Each command imports what it needs when it runs, so help is quick."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from mistlib import __version__

__all__ = ["main"]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"mistlib: error: {message} (see {self.prog} --help)\n")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of 1 or more, got {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="mistlib", description="Domain adaptation, mutual information, and the book on both."
    )
    parser.add_argument("--version", action="version", version=f"mistlib {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, module: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(module=module)
        return sub

    def columns(sub: argparse.ArgumentParser, flag: str, meaning: str, **more: Any) -> None:
        sub.add_argument(flag, action="append", default=[], metavar="COLUMNS", help=meaning, **more)

    mi = command("mi", "_mi", "estimate the mutual information between columns of a table")
    mi.add_argument("file", metavar="FILE", help="a CSV, TSV or .xlsx table")
    columns(mi, "--x", "names with commas between; leave it out to rank every other column")
    columns(mi, "--y", "what the information is about", required=True)
    columns(mi, "--given", "columns to condition on")
    mi.add_argument(
        "--method", default="auto", metavar="NAME", help="an estimator's name (default: auto)"
    )
    mi.add_argument("--bits", action="store_true", help="print bits instead of nats")
    mi.add_argument("--json", action="store_true", help="print the result's fields as JSON")

    adapt = command("adapt", "_adapt", "fill in a target table's missing labels with AVDA")
    adapt.add_argument("source", metavar="SOURCE", help="a table with labels")
    adapt.add_argument("target", metavar="TARGET", help="the same columns, with few or no labels")
    adapt.add_argument("--label", required=True, metavar="COLUMN", help="the column to predict")
    adapt.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="the .csv, .tsv or .xlsx to write"
    )
    adapt.add_argument("--save-model", metavar="FILE", help="also save the model, for AVDA.load")
    adapt.add_argument(
        "--recipe", default="strong", metavar="NAME", help="strong or paper (default: strong)"
    )
    for flag, phase in (("--pretrain-steps", "pretraining"), ("--steps", "adaptation")):
        adapt.add_argument(
            flag, type=_positive, metavar="N", help=f"steps of {phase} (default: the recipe's)"
        )

    for sub in (mi, adapt):
        columns(sub, "--ignore", "columns to leave out")
        columns(sub, "--categories", "columns to read as categories, whatever they look like")
        sub.add_argument(
            "--decimal", choices=".,", metavar="MARK", help="the decimal mark, if 1,234 is unclear"
        )
        sub.add_argument(
            "--dates", choices=["dmy", "mdy"], help="the order, if 01/02/2024 is unclear"
        )
        sub.add_argument(
            "--missing",
            action="append",
            default=[],
            metavar="TEXT",
            help="what marks a gap, in place of NA and the like; may be repeated",
        )
        sub.add_argument(
            "--sheet", metavar="NAME", help="a workbook's sheet (default: the first with a table)"
        )
        sub.add_argument(
            "--seed", type=int, default=0, metavar="N", help="the random seed (default: 0)"
        )

    reproduce = command("reproduce", "_reproduce", "run the AVDA paper's experiments")
    tables = ["table1", "table2", "ablations", "baselines"]
    reproduce.add_argument("table", choices=tables, metavar="TABLE", help=", ".join(tables))
    reproduce.add_argument(
        "--seeds", type=_positive, default=5, metavar="N", help="runs a cell (default: 5)"
    )
    reproduce.add_argument(
        "--jobs", type=_positive, default=1, metavar="N", help="runs at once (default: 1)"
    )
    reproduce.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    reproduce.add_argument(
        "--out",
        default="mistlib-runs.csv",
        metavar="FILE",
        help="one row a run; a rerun adds what is missing (default: mistlib-runs.csv)",
    )
    for sub in (mi, adapt, reproduce):
        sub.add_argument(
            "--device", default="auto", metavar="NAME", help="auto, cpu or cuda (default: auto)"
        )

    run = command("run", "_book", "run a chapter with papermill, or list the chapters")
    run.add_argument("chapter", nargs="?", help="leave it out to list chapters and parameters")
    run.add_argument(
        "-p",
        "--parameter",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="set a parameter; may be repeated",
    )
    run.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="the notebook to write (default: mistlib-CHAPTER.ipynb)",
    )
    build = command("build", "_book", "in a clone: run every chapter into _build/ and render it")
    refresh = command("refresh", "_book", "in a clone: rerun pages in place to store new outputs")
    refresh.add_argument("pages", nargs="*", metavar="PAGE", help="leave it out for all pages")
    for sub in (run, build):
        sub.add_argument("--profile", help="gpu: full sizes on CUDA; tiny: a quick check")
    for sub in (build, refresh):
        sub.add_argument(
            "--jobs", type=_positive, default=2, metavar="N", help="pages at once (default: 2)"
        )
    return parser


def _say(kind: str, message: object) -> None:
    print(f"mistlib: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status. ``MISTLIB_DEBUG=1`` shows tracebacks."""
    parser = _parser()
    args = parser.parse_args(argv)
    if args.command is None:
        parser.print_help()
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' names, on any terminal
    try:
        with warnings.catch_warnings(action="default", category=UserWarning):
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            getattr(import_module(f"mistlib.cli.{args.module}"), args.command)(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        _say("error", "interrupted")
        return 130
    except BrokenPipeError:  # as in `mistlib run | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if os.environ.get("MISTLIB_DEBUG"):
            raise
        if isinstance(error, OSError) and error.filename:
            _say("error", f"{error.filename}: {error.strerror}")
        elif isinstance(error, ValueError | OSError | RuntimeError):
            _say("error", error)
        else:
            _say("error", f"{type(error).__name__}: {error} (MISTLIB_DEBUG=1 shows where)")
        return 1
    return 0
