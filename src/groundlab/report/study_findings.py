"""What a probe, an RSA or a study of norms found, in plain sentences."""

from typing import Any

import numpy as np
import pandas as pd

from groundlab.errors import some_of
from groundlab.features.evidence import ALPHA
from groundlab.report.wording import Finding, correlation, p_value, with_interval
from groundlab.store.run import Run

_STRONG_EVIDENCE = np.log(20)  # Kass and Raftery's


def at_best_layer(run: Run, name: str) -> pd.DataFrame:
    """The rows of that layer, and any that have none."""
    table = run.read_table(f"{name}.csv")
    return table[(table["layer"] == run.manifest["best_layer"]) | table["layer"].isna()]


def layer_name(layer: Any) -> str:
    return "" if pd.isna(layer) else "the embedding layer" if layer < 0 else f"layer {layer:.0f}"


def _place(run: Run) -> str:
    return f" at {name}" if (name := layer_name(run.manifest["best_layer"])) else ""


def _count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * int(n != 1)}"


def _listed(table: pd.DataFrame, name: str, value: str) -> str:
    return some_of(
        (f"{own} ({correlation(number)})" for own, number in zip(table[name], table[value], strict=True)), 16
    )


def _probe(run: Run) -> list[Finding]:
    best = at_best_layer(run, "probe").sort_values("spearman", ascending=False)
    n_found, count = int((best["p_fdr"] < ALPHA).sum()), _count(len(best), "dimension")
    headline = (
        f"A probe recovers {n_found} of {count} beyond chance."
        if best["p"].notna().any()
        else f"A probe was fitted for {count}, with no test."
    )
    detail = (
        f"On {best['n'].max():,} held-out words{_place(run)}, the mean Spearman is "
        f"{correlation(best['spearman'].mean())} "
        f"and the mean R² {correlation(best['r2'].mean())}: {_listed(best, 'dimension', 'spearman')}."
    )
    found = [Finding(headline, detail, n_found > 0)]
    for column, name in (("over_embeddings", "the embedding layer"), ("over_untrained", "an untrained model")):
        if column in best and best[column].any():
            wins, baseline = int((best[f"{column}_low"] > 0).sum()), (best["spearman"] - best[column]).mean()
            found.append(
                Finding(
                    f"It beats {name} on {wins} of them.",
                    f"That baseline has a mean Spearman of {correlation(baseline)}.",
                    wins > 0,
                )
            )
    if run.has("rsa.csv"):
        found.append(_alignment(run.read_table("rsa.csv").iloc[0], "The predicted space", ""))
    return found


def _alignment(row: Any, what: str, place: str) -> Finding:
    p = row.get("p_fdr", row["p"])
    holds, test = bool(p < ALPHA), "" if pd.isna(p) else f", p {p_value(p, relation=True)}"
    detail = (
        f"rho = {with_interval(row['rho'], row['ci_low'], row['ci_high'])}{place}{test}, over {row['n']:,.0f} words "
        f"and {row['n_pairs']:,.0f} pairs."
    )
    if pd.isna(p):
        return Finding(f"{what} is compared with people's, with no test.", detail, False)
    return Finding(f"{what} is {'' if holds else 'not shown to be '}like people's.", detail, holds)


def _rsa(run: Run) -> list[Finding]:
    best = at_best_layer(run, "rsa").iloc[0]
    headline, detail, holds = _alignment(best, "The vectors' space", _place(run))
    detail += f" An untrained model has {correlation(best['untrained_rho'])}." if "untrained_rho" in best else ""
    detail += (
        f" It predicts {best['accuracy']:.1%} of choices, where chance is a third."
        if pd.notna(best.get("accuracy"))
        else ""
    )
    no_ceiling = " The noise ceiling is unavailable, since it needs triplets or several raters' matrices."
    detail += no_ceiling if pd.isna(best["ceiling"]) else f" The noise ceiling is {correlation(best['ceiling'])}."
    if best["ci_high"] < 0 and run.manifest["settings"]["rdm"]:
        detail += " The two run opposite ways: if the matrix holds similarities, give --similarity."
    found = [Finding(headline, detail, holds)]
    if not run.has("removal.csv"):
        return found
    for space, own in at_best_layer(run, "partial").groupby("space"):
        whose, tracked = (
            "People's" if space == "people" else "The vectors'",
            own[(own["p_fdr"] < ALPHA) & (own["partial_rho"] > 0)],
        )
        follows = f"follows {some_of(tracked['variable'])}" if len(tracked) else "is not shown to follow any variable"
        found.append(
            Finding(
                f"{whose} space {follows}.",
                f"Partial rho: {_listed(own, 'variable', 'partial_rho')}.",
                len(tracked) > 0,
            )
        )
    drops = at_best_layer(run, "removal").sort_values("drop", ascending=False)
    real = drops[(drops["p_fdr"] < ALPHA) & (drops["drop"] > drops["shuffled_drop"].clip(lower=0))]
    headline = (
        f"Removing {some_of(real['variable'])} lowers the likeness more than a shuffle does."
        if len(real)
        else "No variable's removal is shown to lower the likeness."
    )
    return [
        *found,
        Finding(
            headline,
            f"From {correlation(drops['rho'].iloc[0])}, it drops by: {_listed(drops, 'variable', 'drop')}.",
            len(real) > 0,
        ),
    ]


def _describe(run: Run) -> list[Finding]:
    table = run.read_table("dimensions.csv")
    top = table.iloc[table["mean"].argmax()]
    detail = f"The highest mean is that of {top['dimension']}, {top['mean']:.2f}."
    found = [
        Finding(
            f"{_count(run.manifest['n_words'], 'word')}, rated on {_count(len(table), 'dimension')}.", detail, False
        )
    ]
    if run.has("dominance.csv"):
        shares = run.read_table("dominance.csv").drop_duplicates("dominant").sort_values("share", ascending=False)
        listed = some_of(
            (f"{name} {share:.1%}" for name, share in zip(shares["dominant"], shares["share"], strict=True)), 4
        )
        found.append(
            Finding(f"Most often, {shares['dominant'].iloc[0]} dominates.", f"Shares of words: {listed}.", False)
        )
    return found


def _compare(run: Run) -> list[Finding]:
    table = run.read_table("validity.csv").dropna(subset="spearman").sort_values("spearman", ascending=False)
    table["pair"] = table["dimension"].where(
        table["dimension"] == table["other_dimension"], table["dimension"] + " with " + table["other_dimension"]
    )
    headline = f"On {table['n'].max():,} shared words, the mean Spearman is {correlation(table['spearman'].mean())}."
    return [
        Finding(
            headline, f"By dimension: {_listed(table, 'pair', 'spearman')}.", bool((table["spearman_low"] > 0).all())
        )
    ]


def _reliability(run: Run) -> list[Finding]:
    table, raters = run.read_table("reliability.csv"), run.read_table("raters.csv")
    checks, alpha = run.manifest["settings"]["checks"], table[table["statistic"] == "cronbach_alpha"]
    screened = (
        f"{raters['kept'].sum():,} of {len(raters):,} responses pass the checks."
        if checks
        else f"No check screened the {len(raters):,} responses."
    )
    found = [Finding(screened, "A response is one rater's part in one survey.", False)]
    if len(alpha):
        top = alpha.iloc[alpha["n_raters"].argmax()]
        detail = (
            f"That is from {_count(top['n_raters'], 'complete response')}, in {_count(top['n_surveys'], 'survey')}."
        )
        found.append(Finding(f"Cronbach's alpha: {_listed(alpha, 'dimension', 'value')}.", detail, True))
    else:
        found.append(
            Finding(
                "Alpha is unavailable:",
                "no two raters rated all the words of a survey. Name the surveys with --survey-column.",
                False,
            )
        )
    every = table[table["statistic"] == "ICC1k_all_ratings"]
    return [
        *found,
        Finding(
            "With incomplete responses too,",
            f"the reliability of the means is: {_listed(every, 'dimension', 'value')}.",
            False,
        ),
    ]


def _lexical(run: Run) -> list[Finding]:
    found, controls = [], some_of(run.manifest["controls"]) or "no control"
    for outcome, own in run.read_table("lexical.csv").dropna(subset="ln_bf10").groupby("outcome", sort=False):
        top, n_strong = own.iloc[0], int((own["ln_bf10"] > _STRONG_EVIDENCE).sum())
        headline = f"For {outcome}, there is strong evidence for {n_strong} of {len(own)} predictors, given {controls}."
        detail = (
            f"The best is {top['composite']}: ln BF10 = {top['ln_bf10']:.2f}, with a slope of {top['beta']:.3g} "
            "and R² from "
            f"{correlation(top['r2_null'])} to {correlation(top['r2_full'])}, over {top['n']:,} words."
        )
        found.append(Finding(headline, detail, n_strong > 0))
    return found


def _select(run: Run) -> list[Finding]:
    spread, stimuli, table = run.manifest["spread"], run.read_table("stimuli.csv"), run.read_table("correlations.csv")
    controls, n = table[(table["dimension"] == spread) & (table["other_dimension"] != spread)].dropna(), len(stimuli)
    values = stimuli.iloc[:, 1]
    headline = (
        f"{n} of {run.manifest['n_candidates']:,} words were chosen, with {spread} from {values.min():.3g} to "
        f"{values.max():.3g}."
    )
    detail = f"Its r with the controls: {_listed(controls, 'other_dimension', 'r')}. " * (len(controls) > 0)
    return [Finding(headline, detail + f"triplets.csv has their {n * (n - 1) * (n - 2) // 6:,} trials.", True)]


STUDY_FINDINGS = {
    "probe": _probe,
    "rsa": _rsa,
    "norms describe": _describe,
    "norms compare": _compare,
    "norms reliability": _reliability,
    "norms lexical": _lexical,
    "norms select": _select,
}
