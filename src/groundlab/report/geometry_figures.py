"""The figures of probes and RSA, after Chen et al.'s third study and Iaia et al."""

from collections.abc import Mapping

import altair as alt
import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform

from groundlab.report.figures import BLUE, GREY, INK, LIGHT, ORANGE, WIDTH, legend
from groundlab.report.norm_figures import is_action
from groundlab.report.wording import correlation
from groundlab.stats.selection import sample_rows

MAX_WORDS_DRAWN = 50
_LAYER = alt.X(
    "layer:O", axis=alt.Axis(labelAngle=0, labelOverlap=True, labelExpr="datum.value < 0 ? 'emb' : datum.value")
)


def by_layer(table: pd.DataFrame, title: str, size: tuple[int, int] = (WIDTH, 240)) -> alt.LayerChart:
    """`table` has a layer and a value with its low and high; and perhaps an untrained value and a ceiling."""
    colours = {"trained": BLUE, "untrained": GREY, "noise ceiling": ORANGE}
    columns = {"value": "trained", "untrained": "untrained", "ceiling": "noise ceiling"}
    columns = {column: name for column, name in columns.items() if column in table and table[column].notna().any()}
    base = alt.Chart().encode(x=_LAYER)
    colour = legend("kind", {name: colours[name] for name in columns.values()}) if len(columns) > 1 else alt.value(BLUE)
    lines = base.transform_fold(list(columns.values()), ["kind", "y"]).mark_line(point=table["layer"].nunique() < 20)
    band = base.mark_area(color=BLUE, opacity=0.15).encode(y="low:Q", y2="high:Q")
    chart = alt.layer(band, lines.encode(y=alt.Y("y:Q", title=title), color=colour), data=table.rename(columns=columns))
    return chart.properties(width=size[0], height=size[1])


def panels_by_layer(table: pd.DataFrame, title: str) -> alt.TopLevelMixin:
    facet = alt.Facet("panel:N", title=None, sort=table["panel"].unique().tolist())
    return by_layer(table, title, (180, 130)).facet(facet, columns=4)


def distributions(held_out: pd.DataFrame, spearman: pd.Series) -> alt.TopLevelMixin:
    """Figure 5."""
    parts = []
    for name, own in held_out.groupby("dimension", sort=False):
        edges = np.histogram_bin_edges(own[["rating", "predicted"]], 25)
        for column, kind in (("rating", "people"), ("predicted", "predicted")):
            bins = {"from": edges[:-1], "to": edges[1:], "density": np.histogram(own[column], edges, density=True)[0]}
            parts.append(
                pd.DataFrame(bins).assign(
                    kind=kind, zero=0, panel=f"{name}, \u03c1 = {correlation(spearman[str(name)])}"
                )
            )
    data = pd.concat(parts)
    chart = (
        alt.Chart(data)
        .mark_rect(opacity=0.6)
        .encode(
            x=alt.X("from:Q", title="rating", scale=alt.Scale(zero=False)),
            x2="to:Q",
            y=alt.Y("density:Q", title="density"),
            y2="zero:Q",
            color=legend("kind", {"people": GREY, "predicted": ORANGE}),
        )
    )
    facet = alt.Facet("panel:N", title=None, sort=data["panel"].unique().tolist())
    return (
        chart.properties(width=165, height=110).facet(facet, columns=4).resolve_scale(x="independent", y="independent")
    )


def r2_against_spearman(best: pd.DataFrame) -> alt.TopLevelMixin:
    """Figure 7."""
    base = alt.Chart(
        best.assign(kind=np.where(best["dimension"].map(is_action), "motor", "other"))
        .filter(regex="^(dimension|kind|r2|spearman)")
        .assign(turn=(best["spearman"].rank(method="first") - 1) % 3)
    )
    x = alt.X("spearman:Q", title="held-out Spearman", scale=alt.Scale(zero=False, padding=30))
    y = alt.Y("r2:Q", title="held-out R²", scale=alt.Scale(zero=False))
    colour = alt.Color("kind:N", legend=None, scale=alt.Scale(domain=["other", "motor"], range=[BLUE, ORANGE]))
    shape = alt.Shape("kind:N", legend=None, scale=alt.Scale(domain=["other", "motor"], range=["circle", "triangle"]))
    return alt.layer(
        base.mark_rule(color=LIGHT).encode(x="spearman_low:Q", x2="spearman_high:Q", y="r2:Q"),
        base.mark_rule(color=LIGHT).encode(y="r2_low:Q", y2="r2_high:Q", x="spearman:Q"),
        base.mark_point(filled=True, size=80, opacity=1).encode(x=x, y=y, color=colour, shape=shape),
        # Neighbours take turns to have their names above and below.
        *(
            base.transform_filter(alt.datum.turn == turn)
            .mark_text(align=align, dx=dx, dy=dy, color=INK)
            .encode(x=x, y=y, text="dimension:N")
            for turn, (align, dx, dy) in enumerate([("right", -7, -8), ("left", 5, 12), ("left", 7, -8)])
        ),
    ).properties(width=WIDTH, height=340)


def matrices(words: list[str], rdms: Mapping[str, np.ndarray]) -> alt.TopLevelMixin | None:
    """Side by side, on a random few words, ordered by the first's clusters. Colour is rank among their pairs."""
    rows = sample_rows(len(words), MAX_WORDS_DRAWN, seed=0)
    own = {
        name: squareform(squareform(rdm, checks=False)[np.ix_(rows, rows)], checks=False) for name, rdm in rdms.items()
    }
    if np.isnan(first := next(iter(own.values()))).mean() > 0.5:
        return None
    ranks = {name: pd.Series(rdm).rank(pct=True).to_numpy() for name, rdm in own.items()}
    labels = np.array(words)[rows]
    order = labels[leaves_list(linkage(pd.Series(first).rank(pct=True).fillna(0.5), "average"))].tolist()
    cells = {"row": np.repeat(labels, len(rows)), "column": np.tile(labels, len(rows))}
    data = pd.concat(
        pd.DataFrame(cells).assign(rank=squareform(rdm, checks=False).ravel().round(2), panel=name)
        for name, rdm in ranks.items()
    )
    chart = (
        alt.Chart(data.dropna())
        .mark_rect()
        .encode(
            x=alt.X("column:N", sort=order, axis=None),
            y=alt.Y(
                "row:N", sort=order, title=None, axis=alt.Axis(labelFontSize=8, ticks=False, domain=False, minExtent=50)
            ),
            color=alt.Color("rank:Q", title="less alike", scale=alt.Scale(scheme="blueorange", domain=[0, 1])),
        )
    )
    return chart.properties(width=380, height=420).facet(alt.Facet("panel:N", title=None, sort=list(rdms)))


def grouped_bars(table: pd.DataFrame, colours: dict[str, str], title: str) -> alt.TopLevelMixin:
    """Iaia et al.'s Figures 1 and 2. `table` has a variable, a kind, and a value with its low and high."""
    x = alt.X("variable:N", title=None, sort=table["variable"].unique().tolist(), axis=alt.Axis(labelAngle=0))
    base = alt.Chart(table[["variable", "kind", "value", "low", "high"]]).encode(
        x=x, xOffset=alt.XOffset("kind:N", sort=list(colours))
    )
    bars = base.mark_bar().encode(y=alt.Y("value:Q", title=title), color=legend("kind", colours))
    return (bars + base.mark_rule(color=INK).encode(y="low:Q", y2="high:Q")).properties(
        width=min(860, 120 * table["variable"].nunique()), height=220
    )
