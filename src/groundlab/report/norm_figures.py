"""The figures of Chen et al.'s first two studies, and of a set of stimuli."""

import altair as alt
import numpy as np
import pandas as pd

from groundlab.norms.columns import ACTIONS, statistic_and_stem
from groundlab.report.figures import BLUE, GREY, INK, LIGHT, ORANGE, WIDTH
from groundlab.report.wording import radar_range

_BLUES = ["#1a365d", "#2b6cb0", "#4299e1", "#90cdf4", "#2c7a7b", "#81e6d9"]
_ORANGES = ["#7b341e", "#c05621", "#ed8936", "#fbd38d", "#d69e2e"]
_MAX_POINTS = 800


def is_action(dimension: str) -> bool:
    return statistic_and_stem(dimension)[1] in ACTIONS


def radar(profiles: pd.DataFrame, low: float, high: float, title: str = "", size: int = 290) -> alt.LayerChart:
    """A line for each row, with a spoke for each column. The centre is `low`, and the outer ring `high`."""
    angles = 2 * np.pi * np.arange(profiles.shape[1]) / profiles.shape[1]
    unit = pd.DataFrame({"x": np.sin(angles), "y": np.cos(angles), "name": profiles.columns})

    def at(radius: object, **labels: object) -> pd.DataFrame:
        return unit.assign(x=unit["x"] * radius, y=unit["y"] * radius, **labels)  # type: ignore[operator, arg-type]

    rings = alt.Chart(pd.concat(at(step / 5, ring=step) for step in range(1, 6)))
    layers = [
        rings.mark_line(interpolate="linear-closed", color="#cbd5e0", strokeWidth=1, order=False).encode(
            detail="ring:N"
        ),
        alt.Chart(at(1, origin=0)).mark_rule(color="#cbd5e0").encode(x2="origin:Q", y2="origin:Q"),
    ]
    for (_, values), colour in zip(profiles.iterrows(), (BLUE, ORANGE), strict=False):
        shape = alt.Chart(at(((values - low) / (high - low or 1)).clip(0, 1).to_numpy()).dropna())
        layers.append(
            shape.mark_line(interpolate="linear-closed", stroke=colour, fill=colour, fillOpacity=0.18, order=False)
        )
    labels = at(1.12)
    labels["side"] = np.select([labels["x"] > 0.35, labels["x"] < -0.35], ["left", "right"], "center")
    if (is_central := labels["side"] == "center").sum() > 2:  # two labels share the foot, so each leans to its own side
        labels.loc[is_central, "x"] *= 1.3
    names = alt.Chart(labels).mark_text(align={"expr": "datum.side"}, fontSize=10, color=INK, limit=72)
    x = alt.X("x:Q", axis=None, scale=alt.Scale(domain=[-1.9, 1.9], nice=False))
    y = alt.Y("y:Q", axis=None, scale=alt.Scale(domain=[-1.3, 1.3], nice=False))
    frame = {"width": size, "height": size * 13 / 19, "title": alt.Title(title, fontSize=15)}
    return alt.layer(*layers, names.encode(text="name:N"), **frame).encode(x=x, y=y)


def radars(ratings: pd.DataFrame, words: list[str]) -> alt.TopLevelMixin:
    return alt.concat(*(radar(ratings.loc[[word]], *radar_range(ratings), word) for word in words), columns=3)


def correlation_map(correlations: pd.DataFrame) -> alt.TopLevelMixin:
    order = correlations["dimension"].unique().tolist()
    x = alt.X("other_dimension:N", sort=order, title=None, axis=alt.Axis(labelAngle=-45))
    base = alt.Chart(correlations.dropna()).encode(x=x, y=alt.Y("dimension:N", sort=order, title=None))
    chart = base.mark_rect().encode(color=alt.Color("r:Q", scale=alt.Scale(scheme="redblue", domain=[-1, 1])))
    if len(order) > 20:
        return chart.properties(width=alt.Step(14), height=alt.Step(14))
    ink = alt.condition(abs(alt.datum.r) > 0.6, alt.value("white"), alt.value(INK))
    numbers = base.mark_text(fontSize=10).encode(text=alt.Text("r:Q", format=".2f"), color=ink)
    return (chart + numbers).properties(width=alt.Step(38), height=alt.Step(26))


def dominance_by_pos(by_pos: pd.DataFrame) -> alt.TopLevelMixin:
    data = by_pos.dropna(subset="dominant_share")
    names, order = data["dimension"].unique().tolist(), data["pos"].unique().tolist()
    blues, oranges = iter(_BLUES), iter(_ORANGES)
    colours = [next(oranges if is_action(name) else blues, None) for name in names]
    scale = alt.Scale(domain=names, range=colours) if all(colours) else alt.Scale(domain=names, scheme="tableau20")
    y = alt.Y("pos:N", sort=order, title=None)
    shares = alt.Chart(data.assign(place=data["dimension"].map(names.index))).mark_bar()
    x = alt.X("dominant_share:Q", title="words dominated", axis=alt.Axis(format="%"), scale=alt.Scale(domain=[0, 1]))
    chart = shares.encode(x=x, y=y, color=alt.Color("dimension:N", scale=scale, title=None), order="place:Q")
    chart = chart.properties(width=300, height=alt.Step(44))
    kinds = data.filter(like="exclusivity").columns.tolist()
    if not kinds:
        return chart
    long = data.drop_duplicates("pos").melt("pos", kinds, var_name="over")
    long["over"] = long["over"].str.removesuffix("exclusivity").str.rstrip("_").replace("", "all")
    colour = alt.Color(
        "over:N",
        title=None,
        scale=alt.Scale(domain=["all", "perceptual", "action"][: len(kinds)], range=[GREY, BLUE, ORANGE]),
    )
    bars = (
        alt.Chart(long)
        .mark_bar()
        .encode(
            x=alt.X("value:Q", title="mean exclusivity", axis=alt.Axis(tickCount=4)),
            y=y,
            yOffset="over:N",
            color=colour,
        )
    )
    return alt.hconcat(chart, bars.properties(width=200, height=44 * len(order))).resolve_scale(color="independent")


def scatters(points: pd.DataFrame, x_title: str, y_title: str) -> alt.TopLevelMixin:
    """`points` has a panel, an x and a y."""
    shown = points.dropna().sample(frac=1, random_state=0).groupby("panel").head(_MAX_POINTS)
    x, y = (
        channel(f"{name}:Q", title=title, scale=alt.Scale(zero=False))
        for channel, name, title in ((alt.X, "x", x_title), (alt.Y, "y", y_title))
    )
    chart = (
        alt.Chart(shown)
        .mark_circle(size=14, opacity=0.4, color=BLUE)
        .encode(x=x, y=y)
        .properties(width=160, height=140)
    )
    facet = alt.Facet("panel:N", title=None, sort=points["panel"].unique().tolist())
    return chart.facet(facet, columns=4).resolve_scale(x="independent", y="independent")


def bayes_factors(lexical: pd.DataFrame) -> alt.TopLevelMixin:
    y = alt.Y("composite:N", sort=lexical["composite"].unique().tolist(), title=None)
    chart = alt.Chart(lexical.dropna()).mark_bar(color=BLUE).encode(x=alt.X("ln_bf10:Q", title="ln BF10"), y=y)
    facet = alt.Facet("outcome:N", title=None, sort=lexical["outcome"].unique().tolist())
    return chart.properties(width=280, height=alt.Step(22)).facet(facet, columns=2)


def reliabilities(surveys: pd.DataFrame, statistic: str) -> alt.TopLevelMixin:
    data = surveys[surveys["statistic"] == statistic].dropna()
    base = alt.Chart(data).encode(y=alt.Y("dimension:N", sort=data["dimension"].unique().tolist(), title=None))
    x = alt.X("mean(value):Q", title=statistic.replace("_", " "), scale=alt.Scale(domainMax=1))
    points = base.mark_circle(color=BLUE, size=30, opacity=0.7).encode(x="value:Q")
    return (base.mark_bar(color=LIGHT).encode(x=x) + points).properties(width=WIDTH, height=alt.Step(24))


def stimuli_in_pool(candidates: pd.DataFrame, stimuli: pd.DataFrame) -> alt.TopLevelMixin:
    """The first column is the one that is spread, and the others are the controls."""
    pool = candidates.sample(min(len(candidates), _MAX_POINTS), random_state=0)
    both = pd.concat([pool.assign(_kind="pool"), stimuli.assign(_kind="chosen")], ignore_index=True)
    spread, *controls = candidates.columns
    long = pd.concat(
        pd.DataFrame({"x": both[spread], "y": both[name], "kind": both["_kind"], "panel": name}) for name in controls
    )
    chart = (
        alt.Chart(long)
        .mark_circle(size=26, opacity=0.8)
        .encode(
            x=alt.X("x:Q", title=spread, scale=alt.Scale(zero=False)),
            y=alt.Y("y:Q", title=None, scale=alt.Scale(zero=False)),
            color=alt.Color("kind:N", title=None, scale=alt.Scale(domain=["chosen", "pool"], range=[ORANGE, LIGHT])),
        )
    )
    return (
        chart.properties(width=210, height=180)
        .facet(alt.Facet("panel:N", title=None), columns=3)
        .resolve_scale(y="independent")
    )
