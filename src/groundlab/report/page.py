"""Assemble report.html: one file, with no scripts, that opens offline."""

import base64
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from groundlab.features.baselines import METHODS
from groundlab.features.evidence import ALPHA
from groundlab.features.meaning import evenly_spaced
from groundlab.report.findings import findings
from groundlab.report.steering_section import steering_section
from groundlab.report.wording import correlation, points, with_interval
from groundlab.store.activations import load_activations
from groundlab.store.run import Run

_N_TOP_WORDS, _N_RUNNERS_UP, _MAX_DIMENSIONS_DRAWN = 8, 5, 60
_STYLE = {
    "axis": {"labelFontSize": 12, "titleFontSize": 12, "titleFontWeight": "normal", "gridColor": "#edf2f7"},
    "legend": {"labelFontSize": 12},
    "header": {"labelFontSize": 13},
    "view": {"stroke": None, "continuousWidth": 300, "continuousHeight": 300},
    "mark": {"aria": False},  # a description of every mark would double the file
}


def write_report(run: Run) -> Path:
    layers = run.read_table("layers.csv") if run.has("layers.csv") else None
    return write_page(
        run,
        "report.html.jinja",
        ranking=_ranking_section(run),
        baselines=_baselines_section(run),
        features=_features_section(run),
        steering=steering_section(run) if run.has("steering.csv") else None,
        candidates=_candidates_section(run, layers),
        profile=_profile_section(run),
    )


def write_steering_report(run: Run) -> Path:
    return write_page(run, "experiment.html.jinja", steering=steering_section(run))


def templates(package: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.globals.update(correlation=correlation, points=points, isna=pd.isna, image=_image, alpha=ALPHA)
    environment.globals.update(with_interval=with_interval, evenly_spaced=evenly_spaced)
    environment.tests["prefixed"] = str.startswith
    return environment


def write_page(run: Run, template: str, **sections: Any) -> Path:
    environment = templates("groundlab.report")
    page = environment.get_template(template).render(manifest=run.manifest, findings=findings(run), **sections)
    run.write_text("report.html", page)
    return run.folder / "report.html"


def _image(chart: Any) -> str:
    """A data URL. As an image, an SVG can neither run a script nor clash with another's ids."""
    return "data:image/svg+xml;base64," + base64.b64encode(to_svg(chart).encode()).decode()


def to_svg(chart: Any) -> str:
    import vl_convert

    return vl_convert.vegalite_to_svg(chart.to_dict(validate=False) | {"config": _STYLE}, allowed_base_urls=[])


def _ranking_section(run: Run) -> dict[str, Any]:
    from groundlab.report import figures

    ranking, ratings = run.read_table("ranking.csv"), run.read_table("ratings.csv")
    best = run.read_table("evidence.csv").dropna(subset="r").astype({"layer": int, "feature": int})
    best = best.sort_values("r", ascending=False)
    activations = load_activations(run.folder / "activations.safetensors")
    winners, panels = best.to_dict("records"), []
    for place, winner in enumerate(winners):
        mean = pd.Series(activations.of_feature(winner["layer"], winner["feature"]).mean(0), activations.words)
        first = ranking[(ranking["dimension"] == winner["dimension"]) & (ranking["rank"] == 1)]
        winner["by_prompt"] = first.filter(like="r_prompt").iloc[0].tolist()
        winner["top_words"] = mean[mean > 0].nlargest(_N_TOP_WORDS).index.tolist()
        if place < 3:
            rated = ratings[ratings["dimension"] == winner["dimension"]]
            title = f"{winner['dimension']}: {winner['layer']}/{winner['feature']}"
            panels.append(rated[["rating"]].assign(activation=rated["word"].map(mean), panel=title))
    drawn = best.head(_MAX_DIMENSIONS_DRAWN)
    by_layer = ranking[ranking["dimension"].isin(drawn["dimension"])]
    return {
        "winners": winners,
        "runners_up": ranking[ranking["rank"] <= _N_RUNNERS_UP].to_dict("records"),
        "bars": figures.best_correlations(drawn),
        "layers": figures.correlations_by_layer(by_layer, drawn["dimension"].tolist()),
        "scatter": figures.activation_against_rating(pd.concat(panels, ignore_index=True)),
    }


def _baselines_section(run: Run) -> dict[str, Any] | None:
    from groundlab.report import figures

    table = run.read_table("baselines.csv")
    if table.empty:
        return None
    overall = table[table["layer"].isna()].pivot(index="dimension", columns="method", values="heldout_r")
    methods = {method: name for method, name in METHODS.items() if method in overall}
    return {
        "methods": methods,
        "unavailable": [name for method, name in METHODS.items() if method not in methods],
        "rows": overall.sort_values("best_1", ascending=False).to_dict("index"),
        "n_words": table["n"].max(),
        "figure": figures.baselines_by_layer(table),
    }


def _features_section(run: Run) -> list[dict[str, Any]]:
    from groundlab.report import figures

    features, evidence = (
        run.read_json("features.json") if run.has("features.json") else [],
        run.read_table("evidence.csv"),
    )
    for about in features:
        wins = (evidence["layer"] == about["layer"]) & (evidence["feature"] == about["feature"])
        about |= {"dimensions": evidence["dimension"][wins].tolist(), "figure": figures.histogram(**about["histogram"])}
    return features


def _candidates_section(run: Run, layers: pd.DataFrame | None) -> dict[str, Any]:
    from groundlab.report import figures

    candidates = run.read_table("candidates.csv")
    counts = candidates.groupby("layer")["feature"].nunique().reset_index(name="n_candidates")
    by_category = candidates.groupby(["layer", "category"]).size()
    return {
        "total": counts["n_candidates"].sum(),
        "layers": (counts if layers is None else layers).to_dict("records"),
        "categories": sorted(candidates["category"].dropna().unique()),
        "by_category": by_category.to_dict(),
        "figure": figures.candidates_by_layer(layers) if layers is not None and "n_active" in layers else None,
    }


def _profile_section(run: Run) -> dict[str, Any] | None:
    from groundlab.report.behavior_figures import profile_bars

    if not run.has("profile.csv") or (table := run.read_table("profile.csv")).empty:
        return None
    return {"figure": profile_bars(table), "rows": table.to_dict("records"), "bars": set(table["bar"])}
