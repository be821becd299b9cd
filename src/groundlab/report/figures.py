"""The figures of the ranking and its evidence, as Altair charts."""

import altair as alt
import pandas as pd

from groundlab.features.baselines import METHODS

BLUE, LIGHT, ORANGE, GREY, INK = "#2b6cb0", "#c3dafe", "#dd6b20", "#a0aec0", "#1a202c"
WIDTH, _MAX_POINTS = 560, 1000


def legend(field: str, colours: dict[str, str]) -> alt.Color:
    scale = alt.Scale(domain=list(colours), range=list(colours.values()))
    return alt.Color(f"{field}:N", scale=scale, legend=alt.Legend(title=None, orient="top", labelLimit=300))


def best_correlations(evidence: pd.DataFrame) -> alt.TopLevelMixin:
    names = {"best feature": LIGHT, "held out": BLUE, "held out, given the controls": INK, "chance": ORANGE}
    data = evidence.filter(regex="^(dimension|r|null_p95|heldout.*)$")
    y = alt.Y("dimension:N", sort=data["dimension"].tolist(), title=None)

    def layer(name: str) -> alt.Chart:
        return alt.Chart(data.assign(kind=name)).encode(y=y, color=legend("kind", names))

    x = alt.X("r:Q", title="Pearson r with people's ratings, mean over prompts")
    marks = [layer("best feature").mark_bar(size=22).encode(x=x)]
    for name, column, offset in (("held out", "heldout", -5), ("held out, given the controls", "heldout_partial", 5)):
        rule = layer(name).mark_rule(strokeWidth=2, yOffset=offset, y2Offset=offset)
        marks.append(rule.encode(x=f"{column}_low:Q", x2=f"{column}_high:Q"))
        marks.append(layer(name).mark_circle(size=50, opacity=1, yOffset=offset).encode(x=f"{column}_r:Q"))
    marks.append(layer("chance").mark_tick(thickness=3, size=24, opacity=1).encode(x="null_p95:Q"))
    return alt.layer(*marks).properties(width=WIDTH, height=alt.Step(30))


def baselines_by_layer(baselines: pd.DataFrame) -> alt.TopLevelMixin:
    data = baselines.dropna(subset="layer").groupby(["method", "layer"], as_index=False)["heldout_r"].mean()
    data = data.assign(layer=data["layer"].astype(int), name=data["method"].map(METHODS))
    data["panel"] = data["method"].str.match(r"ridge|best_(?!1$)").map({False: "one direction", True: "several"})
    colours = [BLUE, "#63b3ed", ORANGE, "#38a169", GREY, "#d69e2e", "#d6bcfa", "#9f7aea", "#553c9a", INK, "#c53030"]
    shown = {
        name: colour
        for (method, name), colour in zip(METHODS.items(), colours, strict=True)
        if method in set(data["method"])
    }
    chart = (
        alt.Chart(data)
        .mark_line(point=True)
        .encode(
            x=alt.X("layer:O", axis=alt.Axis(labelAngle=0, labelOverlap=True)),
            y=alt.Y("heldout_r:Q", title="held-out r, mean over dimensions"),
            color=alt.Color("name:N", title=None, scale=alt.Scale(domain=list(shown), range=list(shown.values()))),
        )
    )
    return chart.properties(width=270, height=280).facet(alt.Facet("panel:N", title=None))


def histogram(counts: list[int], edges: list[float], unit: str = "tokens") -> alt.TopLevelMixin:
    data = pd.DataFrame({"from": edges[:-1], "to": edges[1:], "tokens": counts, "zero": 0})
    chart = alt.Chart(data).mark_rect(color=BLUE, stroke="white")
    x = alt.X("from:Q", title="activation, where it fires")
    return chart.encode(x=x, x2="to:Q", y=alt.Y("tokens:Q", title=unit), y2="zero:Q").properties(width=300, height=90)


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
    return chart.properties(width=min(WIDTH, 70 * n_layers), height=alt.Step(23))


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
        color=legend("kind", dict(zip(names.values(), (GREY, BLUE), strict=True))),
    )
    if len(layers) > 8:
        return chart.mark_line(point=True).properties(width=WIDTH, height=200)
    bars = chart.mark_bar().encode(xOffset=alt.XOffset("kind:N", sort=list(names.values())))
    return bars.properties(width=max(240, 70 * len(layers)), height=180)
