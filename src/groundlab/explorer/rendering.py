"""From an address to HTML, a figure or a table. Whatever goes wrong becomes a message."""

import logging
import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup, escape

from groundlab.errors import GroundlabError, in_one_line
from groundlab.explorer import behavior_view, feature_views, run_views
from groundlab.explorer.page import Address, Page
from groundlab.explorer.shelf import Shelf
from groundlab.report.page import templates, to_svg
from groundlab.report.wording import p_value
from groundlab.store.run import table_to_csv
from groundlab.tasks.coder import CATEGORIES

VIEWS: dict[str, Callable[[Shelf, Address], Page]] = {
    "overview": run_views.overview,
    "features": feature_views.features,
    "feature": feature_views.feature,
    "word": feature_views.word,
    "steering": feature_views.steering,
    "norms": run_views.own_norms,
    "behavior": behavior_view.behavior,
    "compare": run_views.compare,
}
_PANEL_GOES_HERE = "<!-- panel -->"


class Rendered(NamedTuple):
    above: str
    below: str
    page: Page


@cache
def _environment() -> jinja2.Environment:
    environment = templates("groundlab.explorer")
    environment.globals.update(p_value=p_value, svg=lambda chart: Markup(to_svg(chart)), usual_categories=CATEGORIES)
    environment.globals.update(amount=lambda value: f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}")
    environment.filters["with_code"] = lambda text: Markup(re.sub("`(.+?)`", r"<code>\1</code>", str(escape(text))))
    return environment


def fragment(macro: str, *arguments: Any) -> str:
    return str(getattr(_environment().get_template("templates/parts.html.jinja").module, macro)(*arguments))


def explained(error: Exception) -> str:
    if isinstance(error, GroundlabError):
        return str(error)
    logging.getLogger("groundlab").error("The explorer could not do what was asked.", exc_info=error)
    return (
        f"This could not be done ({type(error).__name__}: {in_one_line(error)}). "
        "If a file of the run is damaged or missing, run its command again."
    )


def _page(shelf: Shelf, address: Address) -> Page:
    if (view := address.get("view", "overview")) not in VIEWS:
        raise GroundlabError(f"There is no view {view[:40]!r}. Choose one above.")
    return VIEWS[view](shelf, address)


def render(shelf: Shelf, address: Address) -> Rendered:
    def html(page: Page, **more: Any) -> Rendered:
        template = _environment().get_template(f"templates/{page.template}.html.jinja")
        whole = template.render(address=address, runs=list(shelf.folders), figures=page.figures, **more, **page.context)
        above, _, below = whole.partition(_PANEL_GOES_HERE)
        return Rendered(above, below, page)

    try:
        run = address.get("run")
        return html(
            shelf.remember(address, _page(shelf, address)), results=shelf.results(run), origin=shelf.origin(run)
        )
    except Exception as error:
        known = address if address.get("run") in shelf.folders else Address(address, run="")
        return html(Page("problem", {"problem": explained(error)}), results=None, origin=shelf.origin(known.get("run")))


def part_of(shelf: Shelf, search: str, kind: str, name: str) -> dict[str, str]:
    """One of a page's figures as SVG, or of its tables as CSV."""
    try:
        address = Address.parse(search)
        page = shelf.recent.get(address.changed()) or _page(shelf, address)
        if name not in (parts := page.figures if kind == "figure" else page.tables):
            raise GroundlabError("This page has no such part now. Load it again.")
        return {"text": to_svg(parts[name]()) if kind == "figure" else table_to_csv(parts[name]())}
    except Exception as error:
        return {"problem": explained(error)}
