"""What a run found, in plain sentences. Each claim is worded by a stated rule, whatever the numbers are."""

from typing import Any, NamedTuple

import pandas as pd

from groundlab.errors import some_of
from groundlab.store.run import Run

ALPHA = 0.05


class Finding(NamedTuple):
    headline: str
    detail: str
    holds: bool


def findings(run: Run) -> list[Finding]:
    found = [_ranking_finding(run.read_table("best_features.csv"), run.manifest["ranked"])]
    if run.has("steering.csv"):
        on_target = target_rows(run.read_table("steering.csv"))
        for clamp in on_target[on_target["kind"] == "clamp"].itertuples():
            controls = on_target[(on_target["kind"] == "random") & (on_target["control_for"] == clamp.condition)]
            found.append(_steering_finding(clamp, controls["gain"].dropna()))
    elif reason := run.manifest.get("steering_unavailable"):
        found.append(Finding("Steering is unavailable:", f"{reason}.", False))
    return found


def target_rows(steering: pd.DataFrame) -> pd.DataFrame:
    """Each condition's row for the category that it aims at."""
    return steering[steering["category"] == steering["target"]]


def correlation(r: float) -> str:
    return "" if pd.isna(r) else f"{r:.3f}".replace("0.", ".", 1)


def points(gain: float, low: float = float("nan"), high: float = float("nan")) -> str:
    """A gain in percentage points, with its interval."""
    if pd.isna(gain):
        return ""
    return f"{100 * gain:+.1f}" + ("" if pd.isna(low) else f" [{100 * low:+.1f}, {100 * high:+.1f}]")


def _ranking_finding(best: pd.DataFrame, ranked: dict[str, Any]) -> Finding:
    best = best.sort_values("r", ascending=False)
    above, at_chance = best[best["p_fwe"] < ALPHA], best[best["p_fwe"] >= ALPHA]
    top = best.iloc[0]
    detail = (
        f"The closest is feature {top['feature']} of layer {top['layer']}, for {top['dimension']}: "
        f"r = {correlation(top['r'])} over {top['n']:,} words, where the best candidate on shuffled ratings stays "
        f"under {correlation(top['null_p95'])} in 95% of shuffles."
    )
    if others := [
        f"{row['dimension']} ({correlation(row['r'])})" for index, row in above.iterrows() if index != top.name
    ]:
        detail += f" Also above chance: {some_of(others, 16)}."
    if len(above) and len(at_chance):
        detail += f" No better than chance: {some_of(at_chance['dimension'], 16)}."
    if undefined := ranked["undefined_dimensions"]:
        detail += f" Not ranked, for too few or constant ratings: {some_of(undefined)}."
    if above.empty:
        return Finding("No feature tracks people's ratings better than chance.", detail, False)
    count = f"{len(above)} of {len(best)} dimension{'s' * (len(best) > 1)}"
    return Finding(f"Single features track people's ratings above chance on {count}.", detail, True)


def _steering_finding(clamp: Any, random_gains: pd.Series) -> Finding:
    subject, share = f"Clamping the {clamp.condition} feature", f"the {clamp.target} share"
    detail = f"Feature {clamp.layer:.0f}/{clamp.feature:.0f} (best for {clamp.dimension}) at dose {clamp.dose:g}"
    failures = f" {clamp.n_failed:,} of {clamp.n_answers:,} steered answers could not be read."
    if pd.isna(clamp.ci_low):
        return Finding(f"{subject} left too few readable answers to judge.", f"{detail}.{failures}", False)

    detail += (
        f" changed that share by {points(clamp.gain, clamp.ci_low, clamp.ci_high)} points (95% interval), "
        f"to {clamp.share:.1%}, over {clamp.n_words:,} words."
    )
    if len(random_gains):
        detail += (
            f" Random directions of the same norm ({len(random_gains)}) changed it by {points(random_gains.min())} to "
            f"{points(random_gains.max())}; the gain over their mean is "
            f"{points(clamp.gain_over_random, clamp.over_random_low, clamp.over_random_high)}."
        )
    detail += failures if clamp.n_failed else ""
    if clamp.ci_high < 0:
        return Finding(f"{subject} lowered {share}.", detail, False)
    if clamp.ci_low <= 0:
        return Finding(f"{subject} did not clearly change {share}.", detail, False)
    if pd.isna(clamp.over_random_low):
        return Finding(f"{subject} raised {share}, with too few random directions to compare.", detail, False)
    if clamp.over_random_low > 0 and clamp.gain > random_gains.max():
        return Finding(f"{subject} raised {share} more than any of the random directions did.", detail, True)
    return Finding(f"{subject} raised {share}, but not clearly more than random directions can.", detail, False)
