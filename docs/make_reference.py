"""Write docs/reference.md and docs/commands.md from the code. Run it as `make reference`."""

import argparse
import inspect
import os
import re
import textwrap
from pathlib import Path

import regionmill
from regionmill.cli import build_parser

NOTICE = "This page is made from the code by `make reference`."


def signature(name, target):
    """Return the call with each parameter's name and default. The docstring gives the types."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(target).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    call = f"{name}{inspect.Signature(parameters)}"
    return textwrap.fill(call, 100, subsequent_indent="    ", break_long_words=False)


def entry(name, target, level):
    text = inspect.getdoc(target) or ""
    is_plain_class = inspect.isclass(target) and not issubclass(target, (dict, Exception))
    if inspect.isfunction(target) or inspect.ismethod(target) or is_plain_class:
        text = f"{signature(name, target)}\n\n{text}"
    return f"{'#' * level} {name}\n\n```text\n{text.strip()}\n```\n"


def python_page():
    sections = [f"# Python reference\n\n{NOTICE}\n"]
    names = sorted(regionmill.__all__, key=str.lower)
    sections.append(", ".join(f"[`{name}`](#{name.lower()})" for name in names) + "\n")
    for name in names:
        target = getattr(regionmill, name)
        sections.append(entry(name, target, 2))
        for member in vars(target) if inspect.isclass(target) else ():
            value = getattr(target, member)
            is_code = inspect.isroutine(value) or hasattr(value, "__get__")
            if not member.startswith("_") and is_code and value.__doc__:
                sections.append(entry(f"{name}.{member}", value, 3))
    return "\n".join(sections)


def commands(parser):
    """Yield each parser that has no subcommands of its own."""
    groups = [a for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
    if not groups:
        yield parser
    for group in groups:
        for child in group.choices.values():
            yield from commands(child)


def command_page():
    os.environ["COLUMNS"] = "100"
    sections = [f"# Command reference\n\n{NOTICE}\n"]
    for parser in commands(build_parser()):
        text = re.sub(r"\A.*?\n\n", "", parser.format_help(), flags=re.DOTALL)  # less the usage
        sections.append(f"## {parser.prog}\n\n```text\n{text.strip()}\n```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(python_page())
    Path(__file__).with_name("commands.md").write_text(command_page())
