"""The commands that run the book."""

import ast
import logging
from argparse import Namespace
from typing import Any

from mistlib import _authoring, chapters

# After Ctrl-C, asyncio would print a traceback for the cell that was cut short.
logging.getLogger("asyncio").setLevel(logging.CRITICAL)


def run(args: Namespace) -> None:
    if args.chapter is None:
        for name in chapters.names():
            print(name)
            for parameter, value in chapters.parameters(name, profile=args.profile).items():
                print(f"    {parameter} = {value!r}")
        return
    defaults = chapters.parameters(args.chapter)
    values = {name: _value(name, text, defaults.get(name)) for name, text in args.parameter}
    output = args.output or f"mistlib-{chapters._path(args.chapter).name}"
    chapters.run(args.chapter, output, values=values, profile=args.profile)
    print(f"Wrote {output}")


def build(args: Namespace) -> None:
    print(f"Open {_authoring.build(args.profile, args.jobs)}")


def refresh(args: Namespace) -> None:
    _authoring.refresh(args.pages, args.jobs)


def _value(name: str, text: str, default: Any) -> Any:
    """Read a typed value as the kind of thing that the parameter's default is."""
    if isinstance(default, str) and text != "None":
        return text
    try:
        value = ast.literal_eval(text.title() if text.lower() in ("true", "false") else text)
    except (ValueError, SyntaxError):
        value = text
    if default is None or (value is None and not isinstance(default, bool)):
        return value
    if isinstance(default, list | tuple):
        if isinstance(value, str):
            return [item.strip() for item in value.split(",")]
        return list(value) if isinstance(value, list | tuple) else [value]
    if isinstance(value, int | float) and isinstance(default, int | float):
        converted = type(default)(value)  # 1e4 for a count, 1 for a rate or a switch
        if converted == value:
            return converted
    elif type(value) is type(default):
        return value
    raise ValueError(f"{name} takes a value like its default, {default!r}; got {text!r}")
