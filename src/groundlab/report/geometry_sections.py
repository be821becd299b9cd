"""The pages of probes and RSA."""

from typing import Any

import pandas as pd

from groundlab.report import geometry_figures as figures
from groundlab.report.figures import BLUE, GREY, LIGHT, ORANGE
from groundlab.report.sections import Section, shown
from groundlab.report.study_findings import at_best_layer, layer_name
from groundlab.report.wording import correlation, p_value, with_interval
from groundlab.store.run import Run

_MAX_PANELS = 24
_INTERVAL = {"ci_low": "low", "ci_high": "high"}
_LAYER = {"Layer": ("layer", lambda layer: "embeddings" if layer < 0 else f"{layer:.0f}")}


def _which_layer(run: Run, table: pd.DataFrame) -> str:
    if table["layer"].nunique() < 2:
        return ""
    return (
        f"This is {layer_name(run.manifest['best_layer'])}, which was picked for its score, so that is a little high. "
    )


def _matrices(rdms: Any, note: str) -> list[Section]:
    chart = figures.matrices(*rdms) if rdms else None
    caption = (
        f"{note}Up to {figures.MAX_WORDS_DRAWN} random words, ordered by people's clusters. Colour is a pair's rank."
    )
    return [] if chart is None else [Section("The two spaces", [(chart, caption)])]


def probe_sections(run: Run, rdms: Any) -> list[Section]:
    table, best, held_out = run.read_table("probe.csv"), at_best_layer(run, "probe"), run.read_table("held_out.csv")
    drawn = best["dimension"].head(_MAX_PANELS)
    columns = {
        "Dimension": ("dimension", ""),
        "Words": ("n", ","),
        "Spearman": ("spearman", with_interval),
        "R²": ("r2", with_interval),
        "p, FDR": ("p_fdr", p_value),
        "Over the embeddings": ("over_embeddings", with_interval),
        "Over untrained": ("over_untrained", with_interval),
    }
    note = (
        f"{_which_layer(run, table)}Ten folds, with the penalty chosen inside each. Intervals are 95%, over words; "
        f"p is from {run.manifest['settings']['permutations']:,} shuffles, corrected over all dimensions and layers."
    )
    charts = [
        (
            figures.r2_against_spearman(best.head(_MAX_PANELS)),
            "Triangles are motor dimensions. Lines are 95% intervals.",
        ),
        (
            figures.distributions(held_out[held_out["dimension"].isin(drawn)], best.set_index("dimension")["spearman"]),
            "People's ratings, and the held-out predictions.",
        ),
    ]
    sections = [Section("By dimension", charts, shown(best, columns), note)]
    if table["layer"].nunique() > 1:
        names = {
            "spearman": "value",
            "spearman_low": "low",
            "spearman_high": "high",
            "untrained_spearman": "untrained",
            "dimension": "panel",
        }
        curves = table[table["dimension"].isin(drawn)].rename(columns=names).filter(["layer", *names.values()])
        sections.append(
            Section(
                "By layer", [(figures.panels_by_layer(curves, "held-out Spearman"), "The band is the 95% interval.")]
            )
        )
    return sections + _matrices(rdms, "Euclidean distances over the standardised dimensions. ")


def rsa_sections(run: Run, rdms: Any) -> list[Section]:
    table = run.read_table("rsa.csv")
    has_layers, which = table["layer"].nunique() > 1, _which_layer(run, table)
    curve = table.rename(columns={"rho": "value", "untrained_rho": "untrained"} | _INTERVAL)
    charts = (
        [(figures.by_layer(curve, "Spearman with people's RDM"), "The band is the 95% interval over words.")]
        if has_layers
        else []
    )
    columns = _LAYER | {
        "rho": ("rho", with_interval),
        "p, FDR": ("p_fdr", p_value),
        "Pairs": ("n_pairs", ","),
        "Untrained": ("untrained_rho", correlation),
        "Over untrained": ("over_untrained", with_interval),
        "Choices predicted": ("accuracy", ".1%"),
    }
    sections = [Section("Alignment", charts, shown(table, columns)), *_matrices(rdms, which)]
    return sections + ([_partial(run, which), _removal(run, which)] if run.has("removal.csv") else [])


_AS_PUBLISHED = (
    "The p as published takes pairs for independent, which they are not; it is there to compare with the paper."
)


def _partial(run: Run, which: str) -> Section:
    names = {"partial_rho": "value", "space": "kind"} | _INTERVAL
    best, table = at_best_layer(run, "partial"), run.read_table("partial.csv").dropna(subset="layer")
    charts = [
        (
            figures.grouped_bars(best.rename(columns=names), {"people": ORANGE, "vectors": BLUE}, "partial rho"),
            f"{which}Each variable's space, given the others. Lines are 95% intervals over words.",
        )
    ]
    if table["layer"].nunique() > 1:
        charts.append(
            (
                figures.panels_by_layer(table.rename(columns=names | {"variable": "panel"}), "partial rho"),
                "The vectors' partial correlations, by layer.",
            )
        )
    columns = {
        "Space": ("space", ""),
        "Variable": ("variable", ""),
        "rho": ("rho", correlation),
        "Partial rho": ("partial_rho", with_interval),
        "p, FDR": ("p_fdr", p_value),
        "p as published": ("p_as_published", p_value),
    }
    return Section("What each space follows", charts, shown(best, columns), _AS_PUBLISHED)


def _removal(run: Run, which: str) -> Section:
    best, table = at_best_layer(run, "removal"), run.read_table("removal.csv")
    kinds = {"whole": LIGHT, "a shuffle removed": GREY, "the variable removed": BLUE}
    values = (best["rho"], best["rho"] - best["shuffled_drop"], best["rho_without"])
    bars = pd.concat(
        best.assign(kind=kind, value=value, low=None, high=None) for kind, value in zip(kinds, values, strict=True)
    )
    bars.loc[(bars["kind"] == "the variable removed").to_numpy(), ["low", "high"]] = (
        best[["rho"]].to_numpy() - best[["ci_high", "ci_low"]].to_numpy()
    )
    charts = [
        (
            figures.grouped_bars(bars, kinds, "Spearman with people's RDM"),
            f"{which}Lines are the drop's 95% interval over words.",
        )
    ]
    if table["layer"].nunique() > 1:
        curves = table.rename(columns={"drop": "value", "variable": "panel"} | _INTERVAL)
        charts.append((figures.panels_by_layer(curves, "drop in rho"), "The drop, by layer."))
    columns = {
        "Variable": ("variable", ""),
        "rho without it": ("rho_without", correlation),
        "Drop": ("drop", with_interval),
        "Drop for a shuffle": ("shuffled_drop", correlation),
        "p, FDR": ("p_fdr", p_value),
        "Williams' p, as published": ("p_as_published", p_value),
    }
    return Section("Removing a variable", charts, shown(best, columns), _AS_PUBLISHED)
