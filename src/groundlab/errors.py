"""The error that users are meant to read."""

import re
from collections.abc import Iterable


class GroundlabError(ValueError):
    """A mistake that the user can mend. The message names the cause and the remedy in a line or two."""


def some_of(names: Iterable[object], limit: int = 8) -> str:
    """The first few names, for a message."""
    listed = [str(name) for name in names]
    return ", ".join(listed[:limit]) + (f" and {len(listed) - limit} more" if len(listed) > limit else "")


def in_one_line(error: Exception, limit: int = 200) -> str:
    """The start of a library's message, to quote in one of ours."""
    return " ".join(str(error).split())[:limit]


def reading_option(name: str, value: str) -> str:
    """Both ways to give an option for reading a table, for a message."""
    return f"--{name.replace('_', '-')} {value} (or, for any table, FILE::{name}={value})"


def with_bare_options(message: str) -> str:
    """The message for someone who has a box for those options, and no command line."""
    return re.sub(r"--[\w-]+ \S+ \(or, for any table, FILE::(\S+)\)", r"the option `\1`", message)
