"""The report's figures, as Altair charts."""

import altair as alt
import pandas as pd

from groundlab.tasks.coder import CATEGORIES

BLUE, ORANGE, GREY, INK = "#2b6cb0", "#dd6b20", "#a0aec0", "#1a202c"
_WIDTH, _MAX_POINTS = 560, 1000


def _legend(field: str, colours: dict[str, str]) -> alt.Color:
    scale = alt.Scale(domain=list(colours), range=list(colours.values()))
    return alt.Color(f"{field}:N", scale=scale, legend=alt.Legend(title=None, orient="top", labelLimit=300))


def best_correlations(best: pd.DataFrame) -> alt.TopLevelMixin:
    best = best.sort_values("r", ascending=False)
    names = {"best feature": BLUE, "chance (95th percentile of the best candidate)": ORANGE}
    data = best[["dimension", "r", "null_p95"]].assign(bar=next(iter(names)), tick=list(names)[1])
    base = alt.Chart(data).encode(y=alt.Y("dimension:N", sort=data["dimension"].tolist(), title=None))
    x = alt.X("r:Q", title="Pearson r with people's ratings, mean over prompts")
    bars = base.mark_bar(size=15).encode(x=x, color=_legend("bar", names))
    ticks = base.mark_tick(thickness=3, size=21, opacity=1).encode(x="null_p95:Q", color=_legend("tick", names))
    labels = base.mark_text(align="left", dx=6).encode(x=x, text=alt.Text("r:Q", format=".2f"))
    return (bars + ticks + labels).properties(width=_WIDTH, height=alt.Step(25))


def correlations_by_layer(ranking: pd.DataFrame, order: list[str]) -> alt.TopLevelMixin:
    data = ranking.groupby(["dimension", "layer"], as_index=False)["r"].max()
    n_layers = data["layer"].nunique()
    base = alt.Chart(data).encode(
        x=alt.X("layer:O", axis=alt.Axis(labelAngle=0)), y=alt.Y("dimension:N", sort=order, title=None)
    )
    top = max(data["r"].max(), 0.01)
    chart = base.mark_rect().encode(color=alt.Color("r:Q", scale=alt.Scale(scheme="blues", domain=[0, top])))
    if n_layers <= 14:
        ink = alt.condition(alt.datum.r > 0.6 * top, alt.value("white"), alt.value(INK))
        chart += base.mark_text().encode(text=alt.Text("r:Q", format=".2f"), color=ink)
    return chart.properties(width=min(_WIDTH, 70 * n_layers), height=alt.Step(23))


def activation_against_rating(words: pd.DataFrame) -> alt.TopLevelMixin:
    """`words` has a panel's title, a rating and an activation in each row."""
    shown = words.sample(frac=1, random_state=0).groupby("panel").head(_MAX_POINTS)
    chart = alt.Chart(shown).mark_circle(size=16, opacity=0.4, color=BLUE)
    x = alt.X("rating:Q", title="people's rating", scale=alt.Scale(zero=False))
    return (
        chart.encode(x=x, y=alt.Y("activation:Q", title="activation"))
        .properties(width=190, height=170)
        .facet(alt.Facet("panel:N", title=None, sort=words["panel"].unique().tolist()), columns=3)
        .resolve_scale(x="independent", y="independent")
    )


def candidates_by_layer(layers: pd.DataFrame) -> alt.TopLevelMixin:
    names = {"n_active": "non-zero median for some noun", "n_candidates": "candidates"}
    data = layers.melt("layer", list(names), var_name="kind", value_name="features").replace({"kind": names})
    chart = alt.Chart(data).encode(
        x=alt.X("layer:O", axis=alt.Axis(labelAngle=0)),
        y="features:Q",
        color=_legend("kind", dict(zip(names.values(), (GREY, BLUE), strict=True))),
    )
    if len(layers) > 8:
        return chart.mark_line(point=True).properties(width=_WIDTH, height=200)
    bars = chart.mark_bar().encode(xOffset=alt.XOffset("kind:N", sort=list(names.values())))
    return bars.properties(width=max(240, 70 * len(layers)), height=180)


def steering_gains(on_target: pd.DataFrame) -> alt.TopLevelMixin:
    names = {"the feature, with its 95% interval": BLUE, "a random direction of the same norm": GREY}
    is_clamp = on_target["kind"] == "clamp"
    data = (100 * on_target[["gain", "ci_low", "ci_high"]]).assign(
        row=on_target["condition"].where(is_clamp, on_target["control_for"]) + " \u2192 " + on_target["target"],
        kind=is_clamp.map(dict(zip((True, False), names, strict=True))),
    )
    y, colour = alt.Y("row:N", title=None, sort=data["row"].unique().tolist()), _legend("kind", names)
    x = alt.X("gain:Q", title="gain in the target share over the unsteered model, percentage points")
    clamps = alt.Chart(data[is_clamp]).encode(y=y, color=colour)
    zero = alt.Chart(pd.DataFrame({"gain": [0]})).mark_rule(color=INK).encode(x=x)
    controls = alt.Chart(data[~is_clamp]).mark_circle(size=55, opacity=0.8, yOffset=8).encode(x=x, y=y, color=colour)
    intervals = clamps.mark_rule(strokeWidth=2, yOffset=-6, y2Offset=-6).encode(x="ci_low:Q", x2="ci_high:Q")
    dots = clamps.mark_circle(size=120, opacity=1, yOffset=-6).encode(x=x)
    return (zero + controls + intervals + dots).properties(width=_WIDTH - 40, height=alt.Step(48))


def share_boxes(word_shares: pd.DataFrame, clamps: list[str]) -> alt.TopLevelMixin:
    """For each clamp, the spread over words of each category's share, beside the unsteered model's."""
    shares = word_shares[word_shares["condition"].isin(["unsteered", *clamps])].groupby(["condition", "category"])[
        "share"
    ]
    levels = {"low": 0.05, "q1": 0.25, "median": 0.5, "q3": 0.75, "high": 0.95}
    boxes = pd.DataFrame({name: shares.quantile(level) for name, level in levels.items()}).reset_index()
    data = pd.concat(boxes[boxes["condition"].isin(["unsteered", name])].assign(panel=name) for name in clamps)
    data["model"] = data["condition"].where(data["condition"] == "unsteered", "clamped")
    base = alt.Chart(data).encode(
        x=alt.X("category:N", sort=list(CATEGORIES), title=None, axis=alt.Axis(labelAngle=0)),
        xOffset=alt.XOffset("model:N", sort=["unsteered", "clamped"]),
    )
    y = alt.Y("low:Q", title="share of a word's properties", axis=alt.Axis(format="%"), scale=alt.Scale(domain=[0, 1]))
    whiskers = base.mark_rule(color=INK).encode(y=y, y2="high:Q")
    bodies = base.mark_bar(size=20).encode(
        y="q1:Q", y2="q3:Q", color=_legend("model", {"unsteered": GREY, "clamped": BLUE})
    )
    medians = base.mark_tick(color=INK, size=20, thickness=2, opacity=1).encode(y="median:Q")
    panels = (whiskers + bodies + medians).properties(width=310, height=170)
    return panels.facet(alt.Facet("panel:N", title=None, sort=clamps), columns=2).resolve_axis(x="independent")
