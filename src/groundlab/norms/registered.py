"""What is known of each published word table."""

import tomllib
from pathlib import Path
from typing import NamedTuple


class Registered(NamedTuple):
    about: str
    citation: str
    licence: str
    scale: str
    language: str = "en"
    files: tuple[str, ...] = ()
    extract: str | None = None
    url: str | None = None
    sha256: str | None = None
    member: str | None = None
    page: str | None = None  # where to get it, if it has no address of its own
    senses: bool = False
    dimensions: dict[str, list[str]] = {}  # noqa: RUF012
    extras: dict[str, list[str]] = {}  # noqa: RUF012


_ENTRIES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
NORMS = {name: Registered(**entry) for name, entry in _ENTRIES.items()}
