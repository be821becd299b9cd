"""A finding, and how its numbers are written."""

from typing import NamedTuple

import numpy as np
import pandas as pd


class Finding(NamedTuple):
    headline: str
    detail: str
    holds: bool


def correlation(r: float) -> str:
    return "" if pd.isna(r) else f"{r:.3f}".replace("0.", ".", 1)


def points(gain: float, low: float = float("nan"), high: float = float("nan")) -> str:
    """A gain in percentage points, with its interval."""
    if pd.isna(gain):
        return ""
    return f"{100 * gain:+.1f}" + ("" if pd.isna(low) else f" [{100 * low:+.1f}, {100 * high:+.1f}]")


def with_interval(r: float, low: float, high: float) -> str:
    return correlation(r) + ("" if pd.isna(low) else f" [{correlation(low)}, {correlation(high)}]")


def p_value(p: float, relation: bool = False) -> str:
    return "" if pd.isna(p) else "< .001" if p < 0.00095 else "= " * relation + correlation(p)


def radar_range(ratings: pd.DataFrame) -> tuple[float, float]:
    """The values at the centre and on the outer ring."""
    return min(0, np.floor(np.nanmin(ratings))), np.ceil(np.nanmax(ratings))
