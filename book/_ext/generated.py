"""Directives that write the page on running chapters from the code, so that it cannot go stale."""

import argparse
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from mistlib import chapters, cli


class ChapterParameters(SphinxDirective):
    """A table for each chapter: every parameter, its default and its value on a GPU."""

    def run(self) -> list[nodes.Node]:
        self.env.note_reread()
        lines = []
        for name in chapters.names():
            page = f"/book/{name}"
            title = f"{{doc}}`{page}`" if page[1:] in self.env.found_docs else ""
            lines += [
                f"**`{name}`** {title}",
                "",
                "| Parameter | Default | `--profile gpu` |",
            ]
            lines += ["| --- | --- | --- |"]
            full = chapters.parameters(name, profile="gpu")
            for parameter, default in chapters.parameters(name).items():
                on_gpu = (
                    "the same"
                    if full[parameter] == default
                    else f"`{full[parameter]!r}`"
                )
                lines += [f"| `{parameter}` | `{default!r}` | {on_gpu} |"]
            lines += [""]
        return self.parse_text_to_nodes("\n".join(lines))


class CommandOptions(SphinxDirective):
    """A table of one command's options, as its ``--help`` has them."""

    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        self.env.note_reread()
        actions = cli._parser()._actions
        commands = next(a for a in actions if isinstance(a, argparse._SubParsersAction))
        command = commands.choices[self.arguments[0]]
        formatter = command._get_formatter()
        lines = ["| Argument | Meaning |", "| --- | --- |"]
        for action in command._actions[1:]:  # the first is --help
            meaning = action.help.replace("--", r"\-\-")
            lines += [
                f"| `{formatter._format_action_invocation(action)}` | {meaning} |"
            ]
        return self.parse_text_to_nodes("\n".join(lines))


def setup(app: Sphinx) -> dict[str, Any]:
    app.add_directive("chapter-parameters", ChapterParameters)
    app.add_directive("command-options", CommandOptions)
    return {"parallel_read_safe": True}
