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


def reads_table(*sources: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command those flags. They reach it as options on the name of its table, as in `file.csv::sheet=2`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def with_flags(**given: Any) -> None:
            from groundlab.config.reading import with_options

            options = {name: given.pop(name) for name in _FLAGS}
            for name in filter(given.get, sources):
                own = given[name]
                is_list = isinstance(own, list)
                given[name] = [with_options(one, **options) for one in own] if is_list else with_options(own, **options)
            command(**given)

        signature = inspect.signature(command)
        flags = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None,
                annotation=Annotated[str | None, typer.Option(help=text)],
            )
            for name, text in _FLAGS.items()
        ]
        with_flags.__signature__ = signature.replace(parameters=[*signature.parameters.values(), *flags])  # type: ignore[attr-defined]
        return with_flags

    return decorate
