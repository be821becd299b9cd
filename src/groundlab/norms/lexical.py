"""Does a composite predict lexical decisions, beyond length and frequency? Chen et al.'s second study."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import t as student

from groundlab.errors import GroundlabError, some_of
from groundlab.norms.columns import find_column
from groundlab.norms.reader import WordTable
from groundlab.notices import tell
from groundlab.stats.bayes import jzs_log_bayes_factor

_Z_TIMES = ("zrt", "i_zscore", "chinese_rt_zscore", "rt_z", "z_rt", "zscore")
_TIMES = ("rt", "i_mean_rt", "chinese_rt_mean", "reaction_time")
_ERRORS = ("error_percent", "err", "error_rate", "errors", "error")
_ACCURACIES = ("accuracy", "i_mean_accuracy", "acc")
_FREQUENCIES = (
    "log_frequency",
    "lgsubtlwf",
    "lg10wf",
    "zipf",
    "logfreq",
    "frequency",
    "freq",
    "count",
    "wcount",
    "freqcount",
)
_MAX_LOG = 25


def outcomes_in(table: WordTable, named: Sequence[str] = ()) -> pd.DataFrame:
    """Standardised times, or else plain ones, and the arcsine of the root of the error rate; or the columns named."""
    if named:
        return table.choose(named).ratings
    columns, found = table.numbers.columns, {}
    if times := find_column(columns, *_Z_TIMES) or find_column(columns, *_TIMES):
        found["zRT" if find_column(columns, *_Z_TIMES) else "RT"] = table.numbers[times]
    if name := find_column(columns, *_ERRORS, *_ACCURACIES):
        values = table.numbers[name]
        if not values.dropna().between(0, 100).all():
            raise GroundlabError(f"In {table.name}, {name} lies outside 0 to 100. Give it as a share or in percent.")
        is_percent, is_error = values.max() > 1 or "percent" in name, find_column(columns, *_ERRORS) == name
        kind = f"{'errors' if is_error else 'right answers'} {'in percent' if is_percent else 'as a share'}"
        tell(f"{Path(table.name).name}: {name} is read as {kind}.")
        shares = values / (100 if is_percent else 1)
        found["ERR_asin"] = np.arcsin(np.sqrt(shares if is_error else 1 - shares))
    return pd.DataFrame(found)


def is_lexical(name: str) -> bool:
    """Whether a column holds times, errors or frequencies."""
    return find_column([name], *_Z_TIMES, *_TIMES, *_ERRORS, *_ACCURACIES, *_FREQUENCIES) is not None


def frequency_column(table: WordTable) -> str | None:
    return find_column(table.numbers, *_FREQUENCIES)


def log_frequency_in(table: WordTable) -> pd.Series:
    """Counts, known by their size, become logs: with 1 added only if some count is 0."""
    values = table.numbers[name := frequency_column(table)]
    is_count = bool(values.max() > _MAX_LOG)
    tell(f"Frequency is {'the log of ' * is_count}{name} in {Path(table.name).name}.")
    return values.add(values.min() <= 0).map(np.log10) if is_count else values


def regressions(outcomes: pd.DataFrame, controls: pd.DataFrame, predictors: pd.DataFrame) -> pd.DataFrame:
    """Table 3: each predictor added to the controls, against the controls alone. The tables have the same words."""
    n, rows = len(outcomes), []
    null = np.column_stack([np.ones(n), (controls - controls.mean()) / controls.std()])
    n_controls, degrees = controls.shape[1], n - controls.shape[1] - 2
    if np.linalg.matrix_rank(null) <= n_controls:
        raise GroundlabError(f"One of the controls follows from the others: {some_of(controls)}. Leave it out.")
    basis = np.linalg.qr(null)[0]
    for outcome, values in outcomes.items():
        y = values.to_numpy(float)
        total, y = y.var() * n, y - basis @ (basis.T @ y)
        r2_null = 1 - y @ y / total
        for name, predictor in predictors.items():
            x = predictor.to_numpy(float)
            spread, x = x.var() * n, x - basis @ (basis.T @ x)
            rows.append(row := {"outcome": outcome, "composite": name, "n": n, "r2_null": r2_null})
            if x @ x <= 1e-12 * spread or not spread:
                tell(f"{name} is constant, or follows from the controls, and has no model.")
                continue
            beta = x @ y / (x @ x)
            left = ((y - beta * x) ** 2).sum()
            if left <= 1e-12 * total:
                raise GroundlabError(f"{name} and the controls give {outcome} exactly. Leave the outcome out of them.")
            r2, t = 1 - left / total, beta * np.sqrt(x @ x * degrees / left)
            ln_bf10 = jzs_log_bayes_factor(n, n_controls + 1, r2) - jzs_log_bayes_factor(n, n_controls, r2_null)
            row |= {"r2_full": r2, "ln_bf10": ln_bf10, "beta": beta, "t": t}
            row |= {"p": 2 * student.sf(abs(t), degrees), "delta_r2": r2 - r2_null}
    table = pd.DataFrame(rows)
    if "ln_bf10" not in table:
        raise GroundlabError("Every predictor is constant, or follows from the controls. Choose other --predictors.")
    return pd.concat(own.sort_values("ln_bf10", ascending=False) for _, own in table.groupby("outcome", sort=False))
