"""The page of a run's answers: a leaderboard or the gains from steering, and what was said about one word."""

from functools import partial
from typing import Any

import pandas as pd

from groundlab.behavior.task import Task
from groundlab.errors import GroundlabError
from groundlab.explorer.page import Address, Page, drawn
from groundlab.explorer.shelf import Shelf
from groundlab.report.behavior_findings import of_subset
from groundlab.report.steering_findings import own_rows, target_rows
from groundlab.results import Results
from groundlab.results.answers import answer_index, read_answers
from groundlab.store.run import Run
from groundlab.tasks.coder import CATEGORIES

_MAX_ANSWERS, _MAX_DRAWN = 30, 60


def answered_tasks(results: Results) -> dict[str, Run]:
    return results.tasks() | ({"steering": results.run} if results.run.has("steering.csv") else {})


def behavior(shelf: Shelf, address: Address) -> Page:
    if not (tasks := answered_tasks(shelf.results(address.get("run")))):
        raise GroundlabError("This run has no answers. `groundlab behavior run` makes some, as does a run that steers.")
    task = address.among("task", list(tasks))
    run, page = tasks[task], Page("behavior", {"tasks": list(tasks), "task": task})
    page.context["scores"] = add_scores(page, run, "") | {"run": address.get("run"), "task": task}
    page.context |= {"categories": _categories(run)} | _answers(run, address)
    return page


def _categories(run: Run) -> list[str]:
    if run.has("word_means.csv"):
        return Task.model_validate(run.manifest["task"]).measures
    return list(run.manifest["config"]["coder"]["categories"] or CATEGORIES)


def add_scores(page: Page, run: Run, side: str) -> dict[str, Any]:
    """The rows of a leaderboard, or else of the gains from steering. The page gets their figure and download."""
    if run.has("leaderboard.csv"):
        board = run.read_table("leaderboard.csv")
        page.tables[f"leaderboard{side}"] = lambda: board
        first, *rest = (
            of_subset(run, name, board["subset"].iloc[0]) for name in ("leaderboard", "published", "ceilings")
        )
        if len(scored := first.dropna(subset="mean_r")):
            page.figures[f"leaderboard{side}"] = partial(drawn, "report.behavior_figures", "leaderboard", scored, *rest)
        return {"board": board.to_dict("records")}
    table = run.read_table("steering.csv")
    page.tables[f"steering{side}"] = lambda: table
    on_target = target_rows(table)
    if 0 < on_target["control_for"].fillna(on_target["condition"]).nunique() <= _MAX_DRAWN:
        page.figures[f"steering{side}"] = partial(drawn, "report.steering_figures", "steering_gains", on_target)
    return {"gains": target_rows(own_rows(table)).to_dict("records")}


def _answers(run: Run, address: Address) -> dict[str, Any]:
    """Those of one model or condition about one word; for a steered run, beside the unsteered ones."""
    has_means = run.has("word_means.csv")
    means = run.read_table("word_means.csv") if has_means else pd.DataFrame(columns=["model", "word", "measure"])
    index = answer_index(run)  # empty where a release gave ratings and no text
    if not (sources := list(index or means["model"].unique())):
        return {"sources": []}
    is_steered = sources[0] == "unsteered"
    source = address.among("source", sources, default=1 if is_steered and len(sources) > 1 else 0)
    words = list(index[source] if index else means["word"].unique())
    word = _word_among(address.get("word", "").strip(), words)
    shown = ["unsteered", source] if is_steered else [source] if index else []
    own_means = means[(means["model"] == source) & (means["word"] == word)].drop_duplicates("measure")
    return {
        "sources": sources,
        "source": source,
        "words": words,
        "word": word,
        "answers": {name: read_answers(run, name, word or "")[:_MAX_ANSWERS] for name in shown},
        "means": own_means.to_dict("records"),
    }


def _word_among(asked: str, words: list[str]) -> str | None:
    if not asked or asked in words:
        return asked or words[0]
    return next((word for word in words if word.lower() == asked.lower()), None)
