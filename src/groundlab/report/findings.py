"""What a run found, in plain sentences. Each claim is worded by a stated rule, whatever the numbers are."""

from typing import Any

import pandas as pd

from groundlab.errors import some_of
from groundlab.features.baselines import METHODS
from groundlab.report.behavior_findings import behavior_findings, profile_findings
from groundlab.report.steering_findings import steering_findings
from groundlab.report.study_findings import STUDY_FINDINGS
from groundlab.report.wording import Finding, correlation, with_interval
from groundlab.store.run import Run


def findings(run: Run) -> list[Finding]:
    if run.manifest.get("command", "").startswith("behavior"):
        return behavior_findings(run)
    if run.manifest.get("command") in STUDY_FINDINGS:
        return STUDY_FINDINGS[run.manifest["command"]](run)
    if run.manifest.get("command") == "steer":
        return steering_findings(run.read_table("steering.csv"))
    found = _evidence_findings(run.read_table("evidence.csv").sort_values("r", ascending=False))
    found += _baseline_findings(run.read_table("baselines.csv"), has_corpus=bool(run.manifest["corpus"]))
    if run.has("profile.csv"):
        found += profile_findings(run.read_table("profile.csv"))
    elif reason := run.manifest.get("profile_unavailable"):
        found.append(Finding("The grounding profile is unavailable:", f"{reason}.", False))
    if run.has("steering.csv"):
        found += steering_findings(run.read_table("steering.csv"))
    elif reason := run.manifest.get("steering_unavailable"):
        found.append(Finding("Steering is unavailable:", f"{reason}.", False))
    return found


def _evidence_findings(evidence: pd.DataFrame) -> list[Finding]:
    """One finding for each verdict that occurs."""

    def listed(rows: pd.DataFrame, *columns: str) -> str:
        def one(row: Any) -> str:
            numbers = " to ".join(correlation(row[column]) for column in columns)
            return f"{row['dimension']} ({numbers})" if numbers else row["dimension"]

        return some_of(map(one, rows.to_dict("records")), 16)

    by_verdict, found = dict(iter(evidence.groupby("verdict"))), []
    if (rows := by_verdict.get("holds")) is not None:
        top = rows.iloc[0]
        detail = (
            f"The closest is feature {top['layer']:.0f}/{top['feature']:.0f}, for {top['dimension']}: "
            f"r = {correlation(top['r'])} over {top['n']:,.0f} words, "
            f"where chance reaches {correlation(top['null_p95'])}. "
            f"Chosen without the words that test it, the best feature has r = "
            f"{with_interval(top['heldout_r'], top['heldout_low'], top['heldout_high'])}, and "
            f"{correlation(top['heldout_partial_r'])} given {top['controls']}."
        )
        detail += f" Also holding, with held-out r: {listed(rows[1:], 'heldout_r')}." if len(rows) > 1 else ""
        if len(shared := rows[rows["other_r"] > rows["r"]]):
            pairs = some_of(shared["dimension"] + " (" + shared["other_dimension"] + ")", 16)
            detail += f" For some, that feature tracks another dimension even better: {pairs}."
        count = f"{len(rows)} of {len(evidence)} dimension{'s' * (len(evidence) > 1)}"
        found.append(
            Finding(
                f"Single features track people's ratings, beyond chance and the controls, on {count}.", detail, True
            )
        )
    else:
        found.append(
            Finding("No feature is shown to track people's ratings beyond both chance and the controls.", "", False)
        )
    wording = {
        "confounded": (
            "Confounded:",
            "these beat chance, but too little is left given the controls (held-out r, then partial r)",
            ("heldout_r", "heldout_partial_r"),
        ),
        "untested": (
            "Above chance, but not tested against a control:",
            "these have no control but themselves, or too few words",
            ("r",),
        ),
        "fragile": (
            "Fragile:",
            "these beat chance, but not on held-out words (r, then held-out r)",
            ("r", "heldout_r"),
        ),
        "chance": ("No better than chance:", "shuffled ratings find as good a feature for", ("r",)),
        "undefined": ("Undefined:", "these have too few or constant ratings", ()),
    }
    for verdict, (headline, reason, columns) in wording.items():
        if verdict in by_verdict:
            found.append(Finding(headline, f"{reason}: {listed(by_verdict[verdict], *columns)}.", False))
    return found


def _baseline_findings(baselines: pd.DataFrame, has_corpus: bool) -> list[Finding]:
    overall = baselines[baselines["layer"].isna()].pivot(index="dimension", columns="method", values="heldout_r")
    if "best_1" not in overall:
        return []
    mean, ours = overall.mean(), overall["best_1"]
    detail = f"In mean held-out r, the best candidate has {correlation(ours.mean())}"
    plain = [
        m for m in ("residual_unit", "principal_component", "random_direction", "difference_in_means") if m in overall
    ]
    others = [m for m in (*plain, "best_20", "ridge_features", "ridge_residual") if m in overall]
    detail += "".join(f"; {METHODS[method]}, {correlation(mean[method])}" for method in others) + "."
    if has_corpus:
        detail += f" With no cloze filter, the best of all features has {correlation(mean['any_feature'])}."
    if not plain:
        return [Finding("Whether the SAE was needed is unknown, since the residuals are not at hand.", detail, False)]
    wins = int((ours > overall[plain].max(axis=1)).sum())
    headline = (
        f"The best feature beats every single direction found without an SAE on {wins} of {len(ours)} dimensions."
    )
    return [Finding(headline, detail, False)]
