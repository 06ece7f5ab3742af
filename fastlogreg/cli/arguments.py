"""Messages name Python's arguments; on the command line, those are rewritten as options.

The library writes an argument in backticks, as it would be typed in Python: `max_iter`,
`drop=['id']` or `Reading(header_row=2)`. A message is then plain text that is right in Python, and
it can cross threads and Dask workers without knowing who will read it.
"""

import ast
import re
import shlex

import click

_ARGUMENT = re.compile(r"`(?:Reading\((\w+)(?:=([^`]+))?\)|(\w+)(?:=([^`]+))?)`")


def as_options(message: str, program: click.Group) -> str:
    """The message, with each argument that is an option of the program written as that option."""
    options = {
        parameter.name: max(parameter.opts, key=len)
        for command in program.commands.values()
        for parameter in command.params
        if isinstance(parameter, click.Option)
    }

    def rewrite(match: re.Match[str]) -> str:
        name, literal = match[1] or match[3], match[2] or match[4]
        if name not in options:
            return match[0]
        if literal in (None, "...", "True"):
            return options[name]
        try:
            value = ast.literal_eval(literal)
        except (ValueError, SyntaxError):
            return match[0]
        return f"{options[name]} {shlex.quote(_as_typed(value))}"

    return _ARGUMENT.sub(rewrite, message)


def _as_typed(value: object) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}={item}" for key, item in value.items())
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
