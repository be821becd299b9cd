"""The pages of features and words."""

import re
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from groundlab.errors import GroundlabError
from groundlab.explorer.page import Address, Page, drawn
from groundlab.explorer.shelf import Shelf, why_no_model
from groundlab.explorer.steering import starting_values
from groundlab.report.wording import radar_range
from groundlab.results import Results
from groundlab.results.notes import Note

_PAGE_SIZE, _N_WORDS, _N_MISFITS, _N_FIRING, _MAX_SPOKES = 50, 6, 4, 25, 20


def features(shelf: Shelf, address: Address) -> Page:
    results = shelf.results(address.get("run"))
    dimension = address.get("dimension") or str(results.winners["r"].idxmax())
    filters: dict[str, Any] = {name: address.get(name, "") for name in ("category", "word", "search")}
    table, problem = pd.DataFrame({"layer": [0], "feature": [0], "r": [0.0]})[:0], None
    try:
        table = results.features(dimension, layer=address.number("layer"), starred="starred" in address, **filters)
    except GroundlabError as error:  # the form stays, so that it can be mended
        problem = str(error)
    sort = address["sort"] if address.get("sort") in table else "activation" if "activation" in table else "r"
    is_rising = address.get("order", "up" if sort in ("layer", "feature") else "down") == "up"
    start = min((address.number("page") or 0), max(0, len(table) - 1) // _PAGE_SIZE) * _PAGE_SIZE

    def ordered(n: int) -> pd.DataFrame:
        return table.nsmallest(n, sort) if is_rising else table.nlargest(n, sort)

    context = {
        "dimension": dimension,
        "categories": sorted(results.candidates["category"].dropna().unique()),
        "rows": _described(results, ordered(start + _PAGE_SIZE)[start:]),
        "problem": problem,
        "outside": named.groups() if (named := re.fullmatch(r"(\d+) ?/ ?(\d+)", filters["search"].strip())) else None,
        "sort": sort,
        "is_rising": is_rising,
        "start": start,
        "size": _PAGE_SIZE,
        "total": len(table),
    }
    return Page("features", context, tables={"features": lambda: ordered(len(table)).assign(dimension=dimension)})


def _described(results: Results, table: pd.DataFrame) -> list[dict[str, Any]]:
    """Each row with what tells its feature at a glance."""
    labels, notes, categories = results.labels(), results.notes(), results.categories(table)
    rows: list[Any] = table.to_dict("records")
    for row in rows:
        place = (row["layer"], row["feature"])
        row |= {"label": labels.get(place, ""), "starred": notes.get(place, Note()).starred}
        row |= {"words": results.top_words(*place, _N_WORDS), "categories": categories.get(place, [])}
    return rows


def place_in(address: Address) -> tuple[int, int]:
    layer, index = address.number("layer"), address.number("feature")
    if layer is None or index is None:
        raise GroundlabError("No feature is chosen. Pick one in the overview or in the table of features.")
    return layer, index


def feature(shelf: Shelf, address: Address) -> Page:
    results, place = shelf.results(address.get("run")), place_in(address)
    correlations = results.correlations(*place).sort_values(ascending=False)
    dimension = address["dimension"] if address.get("dimension") in correlations else str(correlations.index[0])
    fit, values, about = results.fit(*place, dimension), results.on_words(*place), results.description(*place)
    worst = pd.concat([fit.nlargest(_N_MISFITS, "misfit"), fit.nsmallest(_N_MISFITS, "misfit")]).query("misfit != 0")
    worst = worst[~worst.index.duplicated() & bool(values.any())]
    similar, own = results.similar(*place), pd.DataFrame([place], columns=["layer", "feature"])
    context = {
        "layer": place[0],
        "index": place[1],
        "dimension": dimension,
        "correlations": correlations.to_dict(),
        "n_firing": np.count_nonzero(values),
        "top_words": values[values > 0].nlargest(15).to_dict(),
        "worst": worst.reset_index().to_dict("records"),
        "similar": _described(results, similar),
        "categories": results.categories(own).get(place),
        "about": about,
        "neuronpedia": results.neuronpedia(*place),
        "lacks": why_no_model(results),
    }
    figures: dict[str, Any] = {"fit": partial(drawn, "explorer.figures", "fit", fit, worst.index, dimension)}
    if about:
        figures["histogram"] = partial(drawn, "report.figures", "histogram", *about["histogram"].values())
    elif values.any():
        counts, edges = np.histogram(values[values > 0], 20, (0, values.max()))
        figures["histogram"] = partial(drawn, "report.figures", "histogram", counts, edges, "words")
    tables: dict[str, Any] = {"fit": fit.reset_index, "correlations": correlations.reset_index, "similar": similar.copy}
    note, has_model = results.notes().get(place, Note()), not context["lacks"]
    controls: dict[str, Any] = {"note": {"value": note.text}, "star": {"value": note.starred}}
    controls |= {"with_model": {"visible": has_model}, "describe": {"visible": has_model and not about}}
    controls |= {name: {"value": ""} for name in ("reading", "saved", "described")}
    return Page("feature", context, figures, tables, "feature", controls)


def word(shelf: Shelf, address: Address) -> Page:
    results = shelf.results(address.get("run"))
    try:
        found = results.find_word(address.get("word") or results.activations.words[0])
    except GroundlabError as error:
        return Page("word", {"words": results.activations.words, "word": None, "problem": str(error)})
    profile, firing = results.profile_of(found), results.firing_for(found).sort_values("z", ascending=False)
    rows = _described(results, firing.head(_N_FIRING))
    page = Page("word", {"words": results.activations.words, "word": found, "rows": rows, "n_firing": len(firing)})
    page.context["span"] = span = radar_range(results.ratings)
    page.context["profile"] = profile.reset_index().to_dict("records")
    page.tables = {"profile": profile.reset_index, "firing": firing.copy}
    if 3 <= len(profile) <= _MAX_SPOKES:
        page.figures["radars"] = partial(drawn, "explorer.figures", "word_radars", profile, span)
    return page


def steering(shelf: Shelf, address: Address) -> Page:
    if reason := why_no_model(results := shelf.results(address.get("run"))):
        raise GroundlabError(reason)
    values = starting_values(results, address.get("features")) | {"answers": "", "curves": ""}
    return Page("steering", panel="steering", controls={name: {"value": value} for name, value in values.items()})
