"""How to read a table. The options follow its name, as in `ratings.csv::sheet=means`, wherever a table is named."""

import codecs
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, field_validator

from groundlab.config.settings import Section, validated
from groundlab.errors import GroundlabError

_MAIN_TABLES = ("norms", "responses", "triplets", "rdm")


def as_names(given: Any) -> Any:
    """A list, from a list or from text with commas."""
    names = given.split(",") if isinstance(given, str) else given
    return None if names is None else [str(name).strip() for name in names if str(name).strip()]


class Reading(Section):
    word_column: str | None = None
    columns: Annotated[list[str], BeforeValidator(as_names)] = []
    sheet: str | None = None
    encoding: str = "utf-8"
    decimal: Literal["point", "comma"] | None = None
    missing: Annotated[list[str], BeforeValidator(as_names)] = []  # further marks, or "none" to guess no codes
    duplicates: Literal["refuse", "apart", "mean"] = "refuse"

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"{name!r} is no encoding. Use a name such as utf-16, cp1252 or gb18030.") from None
        return codecs.lookup(name).name

    @field_validator("decimal", mode="before")
    @classmethod
    def _name_the_mark(cls, mark: Any) -> Any:
        return {".": "point", ",": "comma"}.get(mark, mark)


def split_source(source: str | Path) -> tuple[str, Reading]:
    """The name or path, and its options. Of two values for an option, the later counts."""
    name, *options = str(source).split("::")
    if wrong := [option for option in options if "=" not in option]:
        raise GroundlabError(f"In {source}, {wrong[0]!r} has no value. Write it like {name}::encoding=utf-16.")
    pairs = (option.split("=", 1) for option in options)
    settings = {key.strip().replace("-", "_"): value for key, value in pairs}
    return name, validated(Reading, settings, f"the options of {name}")


def with_options(source: str | Path, **options: Any) -> str:
    given = {key: ",".join(map(str, own)) if isinstance(own, list | tuple) else own for key, own in options.items()}
    return "".join([str(source), *(f"::{key}={value}" for key, value in given.items() if value not in (None, ""))])


def on_tables(settings: dict[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, with reading options on whichever names the main table, or tables."""

    def with_them(own: Any) -> Any:
        if isinstance(own, list | tuple):
            return list(map(with_them, own))
        return with_options(own, **options) if own and isinstance(own, str | Path) else own

    return settings | {name: with_them(settings[name]) for name in _MAIN_TABLES if name in settings}
