"""The figures that only the explorer has. A mark's description is what shows on hover."""

import altair as alt
import numpy as np
import pandas as pd

from groundlab.report.figures import BLUE, GREY, INK, ORANGE
from groundlab.report.norm_figures import radar

_MAX_POINTS, _MAX_PANELS = 1500, 24
_CATEGORY_COLOURS = ["#dd6b20", "#d53f8c", "#319795", "#718096", "#805ad5", "#38a169"]  # as the properties' chips


def fit(words: pd.DataFrame, worst: pd.Index, dimension: str) -> alt.TopLevelMixin:
    rest = words.drop(worst)
    shown = rest.sample(min(len(rest), _MAX_POINTS), random_state=0).reset_index()[["word", "rating", "activation"]]
    x = alt.X("rating:Q", title=f"people's rating: {dimension}", scale=alt.Scale(zero=False, nice=False, padding=14))
    y = alt.Y("activation:Q", title="activation, mean over prompts", scale=alt.Scale(padding=10, nice=False))
    points = (
        alt.Chart(shown)
        .mark_circle(size=34, opacity=0.45, color=BLUE, aria=True)
        .encode(x=x, y=y, description="word:N")
    )
    named = words.loc[worst].reset_index().sort_values("activation")
    across, up = (np.ptp(words[name]) for name in ("rating", "activation"))
    # Names stand clear of the crowd and of each other, with a line to each point.
    fires_too_little = named["misfit"] > 0
    steps = 0.055 * up * named.groupby(fires_too_little).cumcount()
    named["x"] = named["rating"].mask(fires_too_little, words["rating"].max()) + 0.04 * across
    named["y"] = (named["activation"] - steps).groupby(fires_too_little).cummax() + steps
    chart = alt.Chart(named)
    marks = [
        points,
        chart.mark_rule(color=ORANGE, opacity=0.5).encode(x=x, y=y, x2="x:Q", y2="y:Q"),
        chart.mark_circle(size=50, opacity=1, color=ORANGE, aria=True).encode(x=x, y=y, description="word:N"),
        chart.mark_text(align="left", dx=3, color=INK, limit=110).encode(x="x:Q", y="y:Q", text="word:N"),
    ]
    return alt.layer(*marks).properties(width=500, height=320)


def word_radars(profile: pd.DataFrame, span: tuple[float, float]) -> alt.TopLevelMixin:
    titles = {"people": "People", "from_feature": "Read off the best features", "asked": "The model, when asked"}
    charts = [
        radar(profile[list(dict.fromkeys(["people", name]))].T, *span, title, size=360)
        for name, title in titles.items()
        if name in profile and profile[name].notna().any()
    ]
    return alt.hconcat(*charts, spacing=0)


def runs_by_layer(best: pd.DataFrame) -> alt.TopLevelMixin:
    order = best["dimension"].unique().tolist()[:_MAX_PANELS]
    colour = alt.Color(
        "run:N",
        title=None,
        legend=alt.Legend(orient="top"),
        scale=alt.Scale(domain=best["run"].unique().tolist(), range=[BLUE, ORANGE]),
    )
    chart = alt.Chart(best[best["dimension"].isin(order)]).mark_line(point=best["layer"].nunique() < 12)
    lines = chart.encode(x=alt.X("layer:Q", axis=alt.Axis(tickMinStep=1)), y=alt.Y("r:Q", title="best r"), color=colour)
    return lines.properties(width=190, height=120).facet(alt.Facet("dimension:N", title=None, sort=order), columns=5)


def dose_curve(table: pd.DataFrame, unit: str) -> alt.TopLevelMixin:
    """`table` has each category's share at each step, of which the first is the unsteered model."""
    categories = table["category"].unique().tolist()
    data = table[["step", "category", "share"]].assign(state=table["intact"].map({False: "damaged"}).fillna("intact"))
    x = alt.X(
        "step:N",
        sort=table["step"].unique().tolist(),
        title="dose" if unit == "dose" else "activation",
        axis=alt.Axis(labelAngle=0),
    )
    y = alt.Y("share:Q", title="share of the properties", axis=alt.Axis(format="%"))
    colour = alt.Color("category:N", title=None, scale=alt.Scale(domain=categories, range=_CATEGORY_COLOURS))
    shape = alt.Shape(
        "state:N",
        title=None,
        scale=alt.Scale(domain=["intact", "damaged"], range=["circle", "cross"]),
        legend=alt.Legend(symbolFillColor=GREY),
    )
    base = alt.Chart(data).encode(x=x, y=y, color=colour)
    return (base.mark_line() + base.mark_point(filled=True, size=70, opacity=1).encode(shape=shape)).properties(
        width=420, height=200
    )
