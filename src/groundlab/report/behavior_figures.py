"""The figures of behavioural tasks and of the grounding profile, as Altair charts."""

import altair as alt
import pandas as pd

from groundlab.report.figures import BLUE, GREY, INK, LIGHT, ORANGE, WIDTH, legend
from groundlab.report.steering_figures import boxes
from groundlab.stats.reliability import ASSUMED_PANELS

_SOURCES = {"scored here": BLUE, "as published": GREY, "released answers, scored as here": INK}
_R_TITLE = "mean r with people"


def _ceiling_marks(ceilings: pd.DataFrame, channel: str) -> list[alt.Chart]:
    """A line for a known or quoted reliability, and a band for one that depends on the panel's size."""
    means = ceilings[ceilings["measure"] == "mean"]
    known, assumed = means[~means["is_assumed"].astype(bool)], means[means["panel_size"].isin(ASSUMED_PANELS)]
    marks = [
        alt.Chart(known[["reliability"]])
        .mark_rule(color=ORANGE, strokeDash=[5, 3])
        .encode(**{channel: "reliability:Q"})
    ]
    if len(assumed) > 1 and assumed["is_assumed"].all():
        span = pd.DataFrame({"from": [assumed["reliability"].min()], "to": [assumed["reliability"].max()]})
        marks.append(
            alt.Chart(span).mark_rect(color=ORANGE, opacity=0.12).encode(**{channel: "from:Q", f"{channel}2": "to:Q"})
        )
    return marks


def _beside_published(board: pd.DataFrame, published: pd.DataFrame) -> pd.DataFrame:
    names = published.dropna(subset="release_name").set_index("release_name")["model"].to_dict()
    others = published[~published["release_name"].isin(board["model"])]
    parts = (board.replace({"model": names}), published, others.assign(mean_r=others["rescored_r"]))
    data = pd.concat(part.assign(source=source) for part, source in zip(parts, _SOURCES, strict=True))
    return data.dropna(subset="mean_r").reindex(
        columns=["model", "mean_r", "ci_low", "ci_high", "parameters", "source"]
    )


def _source_colours(data: pd.DataFrame) -> alt.Color:
    return legend("source", {name: colour for name, colour in _SOURCES.items() if name in set(data["source"])})


def leaderboard(board: pd.DataFrame, published: pd.DataFrame, ceilings: pd.DataFrame) -> alt.TopLevelMixin:
    data = _beside_published(board, published)
    order = data.drop_duplicates("model").sort_values("mean_r", ascending=False)["model"].tolist()
    y = alt.Y("model:N", sort=order, title=None, axis=alt.Axis(labelLimit=280))
    base = alt.Chart(data[::-1]).encode(y=y, color=_source_colours(data))  # what was scored here lies on top
    x = alt.X("mean_r:Q", title=_R_TITLE, scale=alt.Scale(domainMax=1))
    marks = [
        base.mark_rule(strokeWidth=2).encode(x="ci_low:Q", x2="ci_high:Q"),
        base.mark_circle(size=60, opacity=0.9).encode(x=x),
    ]
    return alt.layer(*marks, *_ceiling_marks(ceilings, "x")).properties(width=WIDTH, height=alt.Step(18))


def by_size(board: pd.DataFrame, published: pd.DataFrame, ceilings: pd.DataFrame) -> alt.TopLevelMixin | None:
    data = _beside_published(board, published).dropna(subset="parameters").drop_duplicates("model")
    if len(data) < 2:
        return None
    x = alt.X(
        "parameters:Q",
        title="parameters, billions",
        scale=alt.Scale(type="log", nice=False, padding=20),
        axis=alt.Axis(grid=False),
    )
    base = alt.Chart(data).encode(x=x, y=alt.Y("mean_r:Q", title=_R_TITLE, scale=alt.Scale(domainMax=1)))
    dots = base.mark_circle(size=70, opacity=0.9).encode(color=_source_colours(data))
    return alt.layer(dots, *_ceiling_marks(ceilings, "y")).properties(width=WIDTH, height=240)


def heat_map(cells: pd.DataFrame, title: str, style: str = ".2f") -> alt.TopLevelMixin:
    """`cells` has a row, a column and a value, in the order in which they are shown."""
    axis = alt.Axis(labelAngle=-45, labelLimit=200)
    x = alt.X("column:N", sort=cells["column"].unique().tolist(), title=None, axis=axis)
    y = alt.Y("row:N", sort=cells["row"].unique().tolist(), title=None, axis=alt.Axis(labelLimit=280))
    base, top = alt.Chart(cells.dropna()).encode(x=x, y=y), max(1, cells["value"].fillna(0).max())
    fill = alt.Color("value:Q", title=title, scale=alt.Scale(scheme="blues", domain=[0, top], clamp=True))
    ink = alt.condition(alt.datum.value > 0.6 * top, alt.value("white"), alt.value(INK))
    numbers = base.mark_text(fontSize=10).encode(text=alt.Text("value:Q", format=style), color=ink)
    return (base.mark_rect().encode(color=fill) + numbers).properties(width=alt.Step(36), height=alt.Step(21))


def share_boxes(word_means: pd.DataFrame, models: list[str]) -> alt.TopLevelMixin:
    own = word_means[word_means["model"].isin(models)].rename(columns={"model": "panel", "measure": "category"})
    shares = pd.concat([own.assign(side="people", share=own["people"]), own.assign(side="model", share=own["mean"])])
    return boxes(shares, ("people", "model"), models, own["category"].unique().tolist())


def convergence(table: pd.DataFrame) -> alt.TopLevelMixin:
    data = table.assign(low=table["mean_r"] - table["sd"], high=table["mean_r"] + table["sd"])
    colour = alt.Color(
        "model:N", title=None, scale=alt.Scale(scheme="tableau20"), legend=alt.Legend(labelLimit=280, symbolOpacity=1)
    )
    base = alt.Chart(data).encode(
        x=alt.X("n_runs:Q", title="runs averaged", axis=alt.Axis(tickMinStep=1)), color=colour
    )
    line = base.mark_line(point=True).encode(y=alt.Y("mean_r:Q", title=_R_TITLE, scale=alt.Scale(zero=False)))
    return (base.mark_area(opacity=0.12).encode(y="low:Q", y2="high:Q") + line).properties(
        width=WIDTH - 100, height=260
    )


def ceiling_by_panel(ceilings: pd.DataFrame) -> alt.TopLevelMixin:
    data = ceilings.melt(["measure", "panel_size"], ["reliability", "bound"]).replace({"bound": "bound on r"})
    x = alt.X("panel_size:Q", title="people for each word", scale=alt.Scale(type="log", nice=False))
    y = alt.Y("value:Q", title=None, scale=alt.Scale(zero=False, domainMax=1))
    chart = alt.Chart(data).mark_line(point=True).encode(x=x, y=y, color=alt.Color("measure:N", title=None))
    return chart.properties(width=270, height=200).facet(alt.Facet("variable:N", title=None, sort="descending"))


def profile_bars(profile: pd.DataFrame) -> alt.TopLevelMixin:
    names = {"probe": "a probe reads", "feature": "the best feature", "rating": "asked to rate"}
    names |= {
        "rating_ceiling": "ceiling for ratings",
        "production": "produced unprompted",
        "production_ceiling": "ceiling for properties",
    }
    colours = dict(zip(names, ("#553c9a", "#b794f4", BLUE, LIGHT, ORANGE, "#feebc8"), strict=True))
    data = profile[profile["bar"].isin(list(names))]
    shown = {names[bar]: colours[bar] for bar in names if bar in set(data["bar"])}
    panels = {"own": "each on its own words", "shared": f"all on the {data['n_words'].min():.0f} shared words"}
    data = data.assign(bar=data["bar"].map(names), words=data["words"].map(panels))
    x = alt.X("experience:N", sort=data["experience"].unique().tolist(), title=None, axis=alt.Axis(labelAngle=0))
    base = alt.Chart(data).encode(x=x, xOffset=alt.XOffset("bar:N", sort=list(shown)))
    bars = base.mark_bar().encode(
        y=alt.Y("r:Q", title="r with people", scale=alt.Scale(domainMax=1)), color=legend("bar", shown)
    )
    layers = bars + base.mark_rule(color=INK).encode(y="ci_low:Q", y2="ci_high:Q")
    return layers.properties(width=380, height=240).facet(alt.Facet("words:N", title=None, sort=list(panels.values())))
