"""A page is a function of its address. Its figures and downloads are made only when they are asked for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any
from urllib.parse import parse_qsl, urlencode

import pandas as pd

from groundlab.errors import GroundlabError


class Address(dict[str, str]):
    @classmethod
    def parse(cls, search: str | None) -> "Address":
        return cls(parse_qsl((search or "")[:4000].removeprefix("?")))

    def number(self, name: str) -> int | None:
        if name in self and not (self[name].isdecimal() and len(self[name]) < 10):
            raise GroundlabError(f"In this address, {name} is not a whole number. Follow a link from the overview.")
        return int(self[name]) if name in self else None

    def among(self, name: str, choices: list[str], default: int = 0) -> str:
        return self[name] if self.get(name) in choices else choices[default]

    def to(self, view: str, **values: Any) -> str:
        """A link to a view of the same run."""
        return _link({"view": view, "run": self.get("run"), **values})

    def of_run(self, name: str) -> "Address":
        return Address(run=name)

    def changed(self, **values: Any) -> str:
        return _link({**self, **values})


def _link(values: Mapping[str, Any]) -> str:
    return "?" + urlencode({name: value for name, value in values.items() if value not in (None, "")}, safe="/,")


@dataclass
class Page:
    template: str
    context: dict[str, Any] = field(default_factory=dict)
    figures: dict[str, Callable[[], Any]] = field(default_factory=dict)
    tables: dict[str, Callable[[], pd.DataFrame]] = field(default_factory=dict)
    panel: str | None = None  # which of the app's controls go with it
    controls: dict[str, dict[str, Any]] = field(default_factory=dict)  # and their new settings, by name


def drawn(module: str, name: str, *data: Any) -> Any:
    """A figure of the report's or the explorer's. Altair is slow to import, and no page waits for it."""
    return getattr(import_module(f"groundlab.{module}"), name)(*data)
