"""The pages of whole runs: the overview, behaviour, and two runs side by side."""

from functools import partial
from importlib import import_module
from typing import Any

import pandas as pd

from groundlab.behavior.task import Task
from groundlab.errors import GroundlabError
from groundlab.explorer.page import Address, Page
from groundlab.explorer.shelf import Shelf, why_no_model
from groundlab.features.baselines import METHODS
from groundlab.report.behavior_findings import of_subset
from groundlab.report.findings import findings
from groundlab.report.steering_findings import own_rows, target_rows
from groundlab.results import Results
from groundlab.results.answers import answer_index, read_answers
from groundlab.store.run import Run
from groundlab.tasks.coder import CATEGORIES

_MAX_ANSWERS, _MAX_DRAWN = 30, 60


def drawn(module: str, name: str, *data: Any) -> Any:
    """A figure of the report's or the explorer's. Altair is slow to import, and no page waits for it."""
    return getattr(import_module(f"groundlab.{module}"), name)(*data)


def overview(shelf: Shelf, address: Address) -> Page:
    results = shelf.results(address.get("run"))
    run, is_own = results.run, results.own_norms is not None
    is_finished = run.has("report.html")
    page = Page(
        "overview", {"is_finished": is_finished, "findings": findings(run) if is_finished and not is_own else []}
    )
    small = [
        path.stem for path in sorted(run.folder.glob("*.csv")) if not path.is_symlink() and path.stat().st_size < 2**25
    ]
    page.tables = {} if is_own else {name: partial(run.read_table, f"{name}.csv") for name in small}
    page.context |= {"files": list(page.tables), "lacks": results.has_features and why_no_model(results)}
    if not results.has_features:
        return page
    best = results.best_by_layer
    page.tables["best_by_layer"] = lambda: best
    page.figures["best_by_layer"] = partial(
        drawn, "report.figures", "correlations_by_layer", best, list(results.ratings)
    )
    page.context |= {
        "heat": {name: own.to_dict("records") for name, own in best.groupby("dimension", sort=False)},
        "top": max(best["r"].max(), 0.01),
    }
    if is_own or run.has("evidence.csv"):
        page.tables["evidence"] = lambda: results.evidence
        page.context["evidence"] = results.evidence.sort_values("r", ascending=False).to_dict("records")
    if not is_own:
        _add_baselines_and_counts(page, results)
    return page


def _add_baselines_and_counts(page: Page, results: Results) -> None:
    run = results.run
    if run.has("baselines.csv") and len(table := run.read_table("baselines.csv")):
        overall = table[table["layer"].isna()].pivot(index="dimension", columns="method", values="heldout_r")
        page.context["baselines"] = overall.filter(list(METHODS)).rename(columns=METHODS)
        page.figures["baselines"] = partial(drawn, "report.figures", "baselines_by_layer", table)
    counts = results.scores.groupby("layer").size().rename("candidates").to_frame()
    if len(categorised := results.candidates.dropna(subset="category")):
        counts = counts.join(pd.crosstab(categorised["layer"], categorised["category"]), rsuffix=" (category)")
    page.context["counts"], page.tables["candidate_counts"] = counts, counts.reset_index
    if run.has("profile.csv") and len(profile := run.read_table("profile.csv")):
        page.figures["profile"] = partial(drawn, "report.behavior_figures", "profile_bars", profile)


def _answered(results: Results) -> dict[str, Run]:
    return results.tasks() | ({"steering": results.run} if results.run.has("steering.csv") else {})


def behavior(shelf: Shelf, address: Address) -> Page:
    if not (tasks := _answered(shelf.results(address.get("run")))):
        raise GroundlabError("This run has no answers. `groundlab behavior run` makes some, as does a run that steers.")
    task = _among(address.get("task"), tasks)
    run, page = tasks[task], Page("behavior", {"tasks": list(tasks), "task": task})
    page.context |= {"scores": _scores(run, page, "") | {"run": address.get("run"), "task": task}}
    page.context |= {"categories": _categories(run)} | _answers(run, address)
    return page


def _categories(run: Run) -> list[str]:
    if run.has("word_means.csv"):
        return Task.model_validate(run.manifest["task"]).measures
    return list(run.manifest["config"]["coder"]["categories"] or CATEGORIES)


def _scores(run: Run, page: Page, side: str) -> dict[str, Any]:
    """A leaderboard, or else the gains from steering."""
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
    if (
        len(on_target := target_rows(table))
        and on_target["control_for"].fillna(on_target["condition"]).nunique() <= _MAX_DRAWN
    ):
        page.figures[f"steering{side}"] = partial(drawn, "report.steering_figures", "steering_gains", on_target)
    return {"gains": target_rows(own_rows(table)).to_dict("records")}


def _answers(run: Run, address: Address) -> dict[str, Any]:
    """Those of one model or condition about one word; for a steered run, beside the unsteered ones."""
    means = run.read_table("word_means.csv") if run.has("word_means.csv") else None
    index = answer_index(run)
    sources = list(index) or ([] if means is None else means["model"].unique().tolist())
    if not sources:
        return {"sources": []}
    source = _among(address.get("source"), sources, default=min(len(sources) - 1, int(sources[0] == "unsteered")))
    words = list(index[source]) if index else means["word"].unique().tolist() if means is not None else []
    asked = address.get("word", "").strip()
    word = (
        asked
        if asked in words
        else next((own for own in words if own.lower() == asked.lower()), None if asked else words[0])
    )
    shown = dict.fromkeys(["unsteered", source] if sources[0] == "unsteered" else [source] * bool(index))
    return {
        "sources": sources,
        "source": source,
        "words": words,
        "word": word,
        "answers": {name: read_answers(run, name, word or "")[:_MAX_ANSWERS] for name in shown},
        "means": None
        if means is None
        else means[(means["model"] == source) & (means["word"] == word)].drop_duplicates("measure").to_dict("records"),
    }


def _among(asked: str | None, choices: Any, default: int = 0) -> str:
    return asked if asked is not None and asked in choices else list(choices)[default]


def compare(shelf: Shelf, address: Address) -> Page:
    first = shelf.origin(address.get("run"))
    if not (others := [name for name in shelf.folders if name != first]):
        raise GroundlabError("There is only one run. Name two, as in `groundlab explore runs/4b runs/12b`.")
    sides = {name: shelf.results(name) for name in (first, _among(address.get("other"), others))}
    page = Page("compare", {"others": others, "sides": {}})
    with_evidence = {name: own for name, own in sides.items() if own.has_features and own.run.has("evidence.csv")}
    if with_evidence:
        evidence = pd.concat({name: own.evidence for name, own in with_evidence.items()}, names=["run"]).reset_index(0)
        curves = pd.concat({name: own.best_by_layer for name, own in with_evidence.items()}, names=["run"]).reset_index(
            0
        )
        page.context["evidence"] = {
            name: own.set_index("run").to_dict("index")
            for name, own in evidence.dropna(subset="r").groupby("dimension", sort=False)
        }
        page.tables["evidence"] = lambda: evidence
        page.figures["layers"] = partial(drawn, "explorer.figures", "runs_by_layer", curves)
    for name, results in sides.items():
        model, norms = (
            (results.run.manifest.get(part) or {}).get(key) for part, key in (("model", "name"), ("norms", "hash"))
        )
        tasks = {
            task: _scores(run, page, f"-{name}-{task}") | {"run": name, "task": task}
            for task, run in _answered(results).items()
        }
        page.context["sides"][name] = {"model": model, "norms": norms, "tasks": tasks}
        if results.run.has("profile.csv") and len(profile := results.run.read_table("profile.csv")):
            page.figures[f"profile-{name}"] = partial(drawn, "report.behavior_figures", "profile_bars", profile)
    return page


def own_norms(shelf: Shelf, address: Address) -> Page:
    return Page("norms", {"words": shelf.results(address.get("run")).activations.words}, panel="norms")
