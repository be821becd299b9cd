"""Human ceilings: a panel's reliability, and its square root, which is the most that a model's r could be."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from groundlab.behavior.task import Study, Task, load_task, open_study
from groundlab.config.reading import split_source
from groundlab.config.settings import dimension_name
from groundlab.errors import GroundlabError, some_of
from groundlab.norms.downloads import kelly_file
from groundlab.norms.kelly import one_hot, read_clues
from groundlab.norms.raw import read_responses
from groundlab.norms.registry import load_norms
from groundlab.stats.reliability import reliability_from_variances, reliability_of_shares, split_half_reliability
from groundlab.store.keys import file_sha256
from groundlab.store.run import Run

PANEL_SIZES = (5, 10, 15, 20, 30, 40, 60, 100)  # shown where the true one is unknown
COLUMNS = ["subset", "measure", "method", "panel_size", "is_assumed", "reliability", "bound"]


def ceiling(
    out: str | Path,
    *,
    task: str | Path | Task | None = None,
    responses: str | Path | None = None,
    means: str | Path | None = None,
    sds: str | Path | None = None,
    columns: Sequence[str] = (),
    panel_size: int | None = None,
    rater_column: str | None = None,
    language: str = "en",
    seed: int = 0,
) -> pd.DataFrame:
    """From one of: a task's norms, a table of raw `responses`, or tables of `means` and `sds`."""
    from groundlab.report.behavior_page import write_behavior_report

    if sum(source is not None for source in (task, responses, means)) != 1 or (means is None) != (sds is None):
        raise GroundlabError("Give one of --task, --responses, or --means with --sds.")
    run = Run(out)
    run.check_command("behavior ceiling")
    files = {str(path): Path(split_source(path)[0]) for path in (responses, means, sds) if path}
    if task is not None:
        study = open_study(load_task(task, {"panel_size": panel_size} if panel_size else {}))
        table, facts = of_study(study), study.describe()
        if table.empty:
            raise GroundlabError(f"{study.task.norms} has means alone. Give --responses, or --means with --sds.")
    elif responses is not None:
        raw = read_responses([responses], language, rater_column).ratings.droplevel(["survey", "rater"])
        table, facts = of_responses(_chosen(raw.dropna(how="all"), columns), seed), {}
    else:
        centres, spreads = (_chosen(load_norms(str(path), language), columns) for path in (means, sds))
        table, facts = of_summaries(centres, spreads, panel_size), {}
    if task is None and not columns:
        table = table[table["measure"] != "mean"]
    facts |= {
        "columns": list(columns),
        "files": {name: file_sha256(path) for name, path in files.items()},
        "panel_size": panel_size,
    }
    run.describe("behavior ceiling", facts | {"rater_column": rater_column, "seed": seed})
    run.write_table("ceilings.csv", table)
    write_behavior_report(run)
    return table


def _chosen(table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    names = list(map(dimension_name, columns))
    if lacking := set(names) - set(table.columns):
        raise GroundlabError(f"There is no column of numbers called {some_of(lacking)}. Use some of {some_of(table)}.")
    return table[names or table.columns]


def of_study(study: Study) -> pd.DataFrame:
    """Whatever the norms allow, and any ceiling that the task quotes."""
    task, tables = study.task, []
    for subset, words in study.subsets.items():
        found = []
        if task.norms == "kelly":
            clues = read_clues(kelly_file())
            clues = clues[clues["subset"] == subset]
            if clues["rater"].any():
                by_rater = one_hot(clues).groupby([clues["word"].to_numpy(), clues["rater"].to_numpy()]).mean()
                found.append(of_responses(by_rater.droplevel(1), task.seed))
            else:  # as if each clue came from another person
                counts = clues.groupby("word").size()
                values = reliability_of_shares(study.people.loc[counts.index].to_numpy(), counts.to_numpy()[:, None])
                found.append(_rows(task.measures, values, "icc", counts.median() / task.n_properties))
        elif task.kind == "properties":
            for size in [task.panel_size] if task.panel_size else PANEL_SIZES:
                values = reliability_of_shares(study.people.loc[words].to_numpy(), size * task.n_properties)
                found.append(_rows(task.measures, values, "icc", size, is_assumed=not task.panel_size))
        if quoted := task.quoted_ceiling.get(subset):
            found.append(_rows(list(quoted), np.array(list(quoted.values())), "quoted", np.nan))
        tables += [table.assign(subset=subset) for table in found]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=COLUMNS)


def of_responses(responses: pd.DataFrame, seed: int) -> pd.DataFrame:
    """By split halves, and by the ICC from the same raters' means and SDs. There is a row for each rater of a word."""
    by_word, measures = responses.groupby(level=0), list(responses.columns)
    counts = by_word.count()
    if ((counts >= 2).sum() < 3).any():
        raise GroundlabError("A ceiling needs three words with two raters or more. Give a row for each word and rater.")
    halves = split_half_reliability(responses.to_numpy(float), pd.factorize(responses.index)[0], seed)
    icc = reliability_from_variances(by_word.mean().to_numpy(), by_word.var().to_numpy(), counts.to_numpy().clip(min=1))
    size = float(np.median(counts.max(axis=1)))
    return pd.concat(
        [_rows(measures, halves, "split_half", size), _rows(measures, icc, "icc", size)], ignore_index=True
    )


def of_summaries(means: pd.DataFrame, sds: pd.DataFrame, panel_size: int | None) -> pd.DataFrame:
    # A column that is the same in both tables, such as a count, is no rating.
    measures = [name for name in means if name in sds and not means[name].sort_index().equals(sds[name].sort_index())]
    words = means.index.intersection(sds.index)
    if not measures or len(words) < 3 or (sds[measures] < 0).any(axis=None):
        raise GroundlabError(
            f"The means ({some_of(means, 3)}) and the SDs ({some_of(sds, 3)}) must be two tables "
            "with the same words and columns, and no SD below zero."
        )
    centres, variances = means.loc[words, measures].to_numpy(), sds.loc[words, measures].to_numpy() ** 2
    sizes = [panel_size] if panel_size else PANEL_SIZES
    tables = [
        _rows(measures, reliability_from_variances(centres, variances, n), "icc", n, not panel_size) for n in sizes
    ]
    return pd.concat(tables, ignore_index=True)


def _rows(measures: Sequence, values: np.ndarray, method: str, size: float, is_assumed: bool = False) -> pd.DataFrame:
    table = pd.DataFrame({"reliability": values, "bound": np.sqrt(values)}, pd.Index(measures, name="measure"))
    if "mean" not in table.index:
        table.loc["mean"] = table.mean()
    return table.reset_index().assign(subset="all", method=method, panel_size=size, is_assumed=is_assumed)[COLUMNS]
