"""The flags for reading a table, which every command that takes one shares."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

_FLAGS = {
    "word_column": "The column of words.",
    "columns": "The dimensions, with commas: columns, composites such as pse, or all.",
    "sheet": "Of a workbook that has several.",
    "encoding": "Such as utf-16, cp1252 or gb18030.  [default: utf-8]",
    "decimal": "point or comma, where the file does not show which.",
    "missing": "Further marks for a missing rating, such as -1,x; or none, to keep codes such as -99.",
    "duplicates": "For several rows of a word: refuse, apart or mean.  [default: refuse]",
}


def reads_table(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command those flags. They reach it as options on the name of its table, as in `file.csv::sheet=2`."""

    @wraps(command)
    def with_flags(**given: Any) -> None:
        from groundlab.config.reading import on_tables

        options = {name: given.pop(name) for name in _FLAGS}
        command(**on_tables(given, options))

    signature, kind = inspect.signature(command), inspect.Parameter.KEYWORD_ONLY
    flags = [
        inspect.Parameter(name, kind, default=None, annotation=Annotated[str | None, typer.Option(help=text)])
        for name, text in _FLAGS.items()
    ]
    with_flags.__signature__ = signature.replace(parameters=[*signature.parameters.values(), *flags])  # type: ignore[attr-defined]
    return with_flags
