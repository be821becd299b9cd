"""What behavioural tasks, coders and ceilings showed, in plain sentences."""

from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import pandas as pd

from groundlab.errors import some_of
from groundlab.report.wording import Finding, correlation, points, with_interval
from groundlab.stats.reliability import ASSUMED_PANELS
from groundlab.store.run import Run

_MAX_NAMED = 3


def behavior_findings(run: Run) -> list[Finding]:
    if run.has("coders.csv"):
        effects = run.read_table("coder_effects.csv")
        return [
            _coder(row, effects[effects["coder"] == row.coder]) for row in run.read_table("coders.csv").itertuples()
        ]
    ceilings = run.read_table("ceilings.csv")
    if not run.has("leaderboard.csv"):
        # A file may hold other numbers than ratings, so its columns are not averaged unless they were named.
        names = ["mean"] if "mean" in set(ceilings["measure"]) else ceilings["measure"].unique()
        return [_ceiling(str(subset), own, name) for subset, own in ceilings.groupby("subset") for name in names]
    found: list[Finding] = []
    board = run.read_table("leaderboard.csv")
    for subset, rows in board.groupby("subset", sort=False):
        published, scores, comparisons = (
            of_subset(run, name, subset) for name in ("published", "scores", "comparisons")
        )
        found += _leaders(run.manifest, rows, published, "" if subset == "all" else f" on {subset} words")
        found += _between_models(run.manifest, rows, comparisons)
        if run.manifest["task"]["kind"] == "properties":
            found += _shares(scores)
        ceiling = _ceiling(str(subset), ceilings[ceilings["subset"] == subset])
        found.append(ceiling._replace(detail=f"{ceiling.detail} {run.manifest['task']['note'] or ''}".strip()))
    return [*found, *_cautions(run, board)]


def of_subset(run: Run, name: str, subset: object) -> pd.DataFrame:
    table = run.read_table(f"{name}.csv")
    return table[table["subset"] == subset]


def _leaders(manifest: dict[str, Any], board: pd.DataFrame, published: pd.DataFrame, where: str) -> Iterator[Finding]:
    for row in board.head(_MAX_NAMED).to_dict("records"):
        by_measure = {str(name)[2:]: r for name, r in row.items() if str(name).startswith("r_")}
        coverage = f"{row['n_failed']:,} of {row['n_answers']:,} answers failed"
        if pd.isna(row["mean_r"]):
            lacking = some_of(name for name, r in by_measure.items() if pd.isna(r))
            yield Finding(
                f"{row['model']} cannot be scored{where}.", f"Too few words are left for {lacking}: {coverage}.", False
            )
            continue
        treatment = "are scored as the paper did" if manifest["as_published"] else "are left out"
        detail = f"The 95% interval resamples its {row['n_words']:,} words"
        detail += (
            "" if pd.isna(row["runs_sd"]) else f"; resampling its runs gives an SD of {correlation(row['runs_sd'])}"
        )
        detail += f". In all, {coverage}, and {treatment}." if row["n_failed"] else ". No answer failed."
        if constant := [name for name, r in by_measure.items() if r == 0]:
            detail += f" It never varied on {some_of(constant)}, which counts as 0."
        if row["coded_share"] < 0.9995:
            detail += (
                f" The coder left {1 - row['coded_share']:.1%} of the properties uncoded, and shares leave them out."
            )
        if len(published) and not manifest["models"][row["model"]]["source"].startswith("the release"):
            detail += _place(
                row["mean_r"], published, manifest["differences"], manifest["models"][row["model"]]["coder"]
            )
        score = with_interval(row["mean_r"], row["ci_low"], row["ci_high"])
        yield Finding(f"{row['model']} has a mean r of {score} with people{where}.", detail, False)


def _place(mean_r: float, published: pd.DataFrame, differences: list[str], coder: str | None) -> str:
    def among(scores: pd.Series) -> str:
        span = f"{correlation(scores.min())} to {correlation(scores.max())}"
        return f"{(scores > mean_r).sum()} of the {len(scores)} are ahead (they span {span})"

    text = f" Of the paper's models, as published, {among(published['mean_r'])}"
    text += "; those had an LLM coder, and scored failures as zero." if coder else "."
    if (rescored := published["rescored_r"].dropna()).any():
        text += f" With their released answers scored as this model's are, {among(rescored)}."
    if differences:
        text += f" This run differs from the paper's in: {', '.join(differences)}; so its place is a rough one."
    return text


def _between_models(manifest: dict[str, Any], board: pd.DataFrame, comparisons: pd.DataFrame) -> Iterator[Finding]:
    comparisons = comparisons.dropna(subset="difference")
    if comparisons.empty:
        return
    top = comparisons.iloc[0]
    between = correlation(comparisons["r_between"].fillna(0).mean())
    verdict = "differ" if top["p_holm"] < 0.05 else "cannot be told apart"
    detail = (
        f"On their {top['n_words']:,} shared words, the difference is "
        f"{with_interval(top['difference'], top['ci_low'], top['ci_high'])}. "
        f"After Holm's correction, {(comparisons['p_holm'] < 0.05).sum()} of {len(comparisons)} pairs differ. "
        f"Two models have a mean r of {between} with each other, "
        f"and a model {correlation(board['mean_r'].mean())} with people."
    )
    sized = board.assign(size=[manifest["models"][name]["parameters"] for name in board["model"]])
    if len(sized := sized[["size", "mean_r"]].astype(float).dropna()) >= 5 and sized["size"].nunique() > 1:
        rho = sized["size"].corr(sized["mean_r"], method="spearman")
        detail += f" Over the {len(sized)} of known size, Spearman's rho between size and mean r is {rho:.2f}."
    if len({about["coder"] for about in manifest["models"].values()}) > 1:
        detail += " These models had different coders; `groundlab behavior code` gives them one."
    yield Finding(f"The best two, {top['model']} and {top['other_model']}, {verdict}.", detail, False)


def _shares(scores: pd.DataFrame) -> Iterator[Finding]:
    scores = scores[~scores["is_component"].astype(bool)].dropna(subset="difference_low")
    n_models, parts = scores["model"].nunique(), []
    for measure, rows in scores.groupby("measure", sort=False):
        one = rows.iloc[0]
        if n_models == 1:
            parts.append(f"{measure} {points(one['difference'], one['difference_low'], one['difference_high'])}")
        else:
            counts = f"above in {(rows['difference_low'] > 0).sum()}, below in {(rows['difference_high'] < 0).sum()}"
            parts.append(f"{measure} {points(rows['difference'].mean())} (clearly {counts} of {n_models})")
    if parts:
        yield Finding("Shares less people's, in points:", f"{'; '.join(parts)}.", False)


def _ceiling(subset: str, ceilings: pd.DataFrame, measure: str = "mean") -> Finding:
    names = {"quoted": "As quoted", "split_half": "By split halves", "icc": "By the ICC"}
    sentences = []
    for method, rows in ceilings[ceilings["measure"] == measure].groupby("method", sort=False):
        rows = rows[rows["panel_size"].isin(ASSUMED_PANELS)] if len(rows) > 1 else rows
        levels = map(_level, rows.itertuples())
        sentences.append(f"{names[str(method)]}, the reliability is {'; or '.join(levels)}.")
    if not sentences:
        reason = "the norms hold means alone. `groundlab behavior ceiling` computes one from SDs or from raw ratings."
        return Finding("The human ceiling is unavailable:", reason, False)
    scope = f" for {measure}" * (measure != "mean") + f" on {subset} words" * (subset != "all")
    return Finding(f"The human ceiling{scope}.", " ".join(sentences), False)


def _level(row: Any) -> str:
    panel = (
        "" if pd.isna(row.panel_size) else f"{'if there were' if row.is_assumed else 'with'} {row.panel_size:g} people"
    )
    return f"{correlation(row.reliability)} {panel}".strip() + f", which bounds r at {correlation(row.bound)}"


def _cautions(run: Run, board: pd.DataFrame) -> Iterator[Finding]:
    reasons = run.read_table("failures.csv").groupby("reason")["n"].sum().sort_values(ascending=False)
    if len(reasons):
        detail = ", ".join(f"{n:,} {str(reason).replace('_', ' ')}" for reason, n in reasons.items()) + "."
        if "cut_off" in reasons.index:
            detail += " A higher `max_tokens`, or for a local model a `stop`, lets answers end."
        yield Finding(f"{board['n_failed'].sum():,} of {board['n_answers'].sum():,} answers failed:", detail, False)
    for who, text in run.manifest["errors"].items():
        yield Finding(
            f"{who} failed on some calls, such as:", f"{text} (A rerun retries any that did not get through.)", False
        )
    if run.manifest.get("runs_are_identical"):
        yield Finding(
            "Every run gave the same answers,", "so the model did not sample, and its runs count as one.", False
        )
    if unrated := run.manifest["unrated"]:
        yield Finding(
            f"{len(unrated):,} words are not in the norms, and are not scored:", f"{some_of(unrated)}.", False
        )


def _coder(row: Any, effects: pd.DataFrame) -> Finding:
    of = {effect["measure"]: effect for effect in effects.to_dict("records")}
    change = with_interval(*itemgetter("difference", "difference_low", "difference_high")(of.pop("mean_r")))
    detail = (
        f"Over {row.n:,} labels, agreement is between {row.agreement_low:.1%} and {row.agreement_high:.1%}, and kappa "
        f"{with_interval(row.kappa, row.kappa_low, row.kappa_high)}; {row.n_uncoded:,} were left uncoded. In place of "
        f"the labels it changes mean r by {change or 'an unknown amount'}, "
        "and the shares by, in points: "
    )
    detail += "; ".join(
        f"{name} {points(e['difference'], e['difference_low'], e['difference_high'])}" for name, e in of.items()
    )
    held_out = " Each word was coded by a head trained without it." * row.coder.startswith("local-")
    return Finding(
        f"{row.coder} agrees with the labels {row.agreement:.1%} of the time.", f"{detail}.{held_out}", False
    )


def profile_findings(profile: pd.DataFrame) -> list[Finding]:
    """A gap is claimed on the shared words alone, and only if the noise in people's shares cannot explain it."""
    shared = profile[profile["words"] == "shared"].set_index(["experience", "bar"])
    found = []
    for experience in profile["experience"][profile["bar"] == "gap"]:
        bars = {
            bar: with_interval(*shared.loc[(experience, bar), ["r", "ci_low", "ci_high"]])
            for bar in shared.loc[experience].index
        }
        gap, corrected = (shared.loc[experience].loc[bar] for bar in ("gap", "corrected_gap"))
        holds = bool(gap["ci_low"] > 0 and corrected["ci_low"] > 0)
        headline = (
            f"The model rates {experience} experience more as people do than it produces it."
            if holds
            else f"No gap is shown between rating {experience} experience and producing it."
        )
        detail = (
            f"On the {gap['n_words']:,.0f} words that all tasks share, its ratings have r = {bars['rating']} and its "
            f"properties {bars['production']}: a gap of {bars['gap']}, or {bars['corrected_gap']} after allowing for "
            "the noise in people's shares."
        )
        detail += "".join(
            f" Held out, {who} has {bars[bar]}."
            for bar, who in (("probe", "a probe"), ("feature", "the best feature"))
            if bar in bars
        )
        found.append(Finding(headline, detail, holds))
    reason = (
        "that takes a rating task and a task of properties with 20 answered words in common, which are rated words too."
    )
    return found or [Finding("No gap can be measured:", reason, False)]
