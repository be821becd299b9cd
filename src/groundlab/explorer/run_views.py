"""The pages of whole runs: the overview, two runs side by side, and the upload of other norms."""

from functools import partial

import pandas as pd

from groundlab.errors import GroundlabError
from groundlab.explorer.behavior_view import add_scores, answered_tasks
from groundlab.explorer.page import Address, Page, drawn
from groundlab.explorer.shelf import Shelf, why_no_model
from groundlab.features.baselines import METHODS
from groundlab.report.findings import findings
from groundlab.results import Results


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
    counts = results.scores.groupby(level="layer").size().rename("candidates").to_frame()
    if len(categorised := results.candidates.dropna(subset="category")):
        by_category = pd.crosstab(categorised["layer"], categorised["category"])
        counts = counts.join(by_category.rename(columns={"candidates": "candidates (category)"}))
    page.context["counts"], page.tables["candidate_counts"] = counts, counts.reset_index
    if run.has("profile.csv") and len(profile := run.read_table("profile.csv")):
        page.figures["profile"] = partial(drawn, "report.behavior_figures", "profile_bars", profile)


def compare(shelf: Shelf, address: Address) -> Page:
    first = shelf.origin(address.get("run"))
    if not (others := [name for name in shelf.folders if name != first]):
        raise GroundlabError("There is only one run. Name two, as in `groundlab explore runs/4b runs/12b`.")
    sides = {name: shelf.results(name) for name in (first, address.among("other", others))}
    page = Page("compare", {"others": others, "sides": {}})
    with_evidence = {name: own for name, own in sides.items() if own.has_features and own.run.has("evidence.csv")}
    if with_evidence:
        evidence = _by_run({name: own.evidence for name, own in with_evidence.items()})
        curves = _by_run({name: own.best_by_layer for name, own in with_evidence.items()})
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
            task: add_scores(page, run, f"-{name}-{task}") | {"run": name, "task": task}
            for task, run in answered_tasks(results).items()
        }
        page.context["sides"][name] = {"model": model, "norms": norms, "tasks": tasks}
        if results.run.has("profile.csv") and len(profile := results.run.read_table("profile.csv")):
            page.figures[f"profile-{name}"] = partial(drawn, "report.behavior_figures", "profile_bars", profile)
    return page


def _by_run(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, names=["run"]).reset_index(0)


def own_norms(shelf: Shelf, address: Address) -> Page:
    return Page("norms", {"words": shelf.results(address.get("run")).activations.words}, panel="norms")
