"""A section of a study's page: figures, a table and a note."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from groundlab.report.wording import with_interval


class Section(NamedTuple):
    title: str
    figures: Sequence[tuple[Any, str]] = ()  # each with its caption
    table: pd.DataFrame | None = None
    note: str = ""


def shown(table: pd.DataFrame, columns: Mapping[str, tuple[str, Any]]) -> pd.DataFrame:
    """Text, from each heading's column and its format or function. A column that is absent or empty is passed over.

    With `with_interval` as the function, the interval is the column's own `_low` and `_high`, or else `ci_`.
    """
    texts = {}
    for heading, (name, style) in columns.items():
        if name not in table or table[name].isna().all():
            continue
        if style is with_interval:
            stem = name if f"{name}_low" in table else "ci"
            texts[heading] = [with_interval(*row) for row in table[[name, f"{stem}_low", f"{stem}_high"]].to_numpy()]
        else:
            texts[heading] = [
                "" if pd.isna(own) else style(own) if callable(style) else format(own, style) for own in table[name]
            ]
    return pd.DataFrame(texts)
