"""What the app's buttons do. Each gives HTML, and a mistake or a failure is a message in it."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

from markupsafe import Markup

from groundlab.config.reading import with_options
from groundlab.errors import GroundlabError, with_bare_options
from groundlab.explorer import steering
from groundlab.explorer.feature_views import place_in
from groundlab.explorer.page import Address, drawn
from groundlab.explorer.rendering import explained, fragment
from groundlab.explorer.shelf import Shelf
from groundlab.notices import collecting
from groundlab.store.run import table_to_csv

_WAIT = "Working. The first time, this loads the model."


def _with_messages(action: Callable[..., Iterator[Any]]) -> Callable[..., Iterator[Any]]:
    @wraps(action)
    def safely(self: "Actions", search: str, *values: Any) -> Iterator[Any]:
        address = Address.parse(search)
        try:
            for html in action(self, address, *values):
                yield fragment("reply", address.changed(), Markup(html))
        except Exception as error:
            yield fragment("reply", address.changed(), Markup(fragment("problem", explained(error))))

    return safely


class Actions:
    """Each takes the address of the page that asked, so people in other tabs cannot change what it acts on."""

    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf

    @_with_messages
    def keep_note(self, address: Address, text: str) -> Iterator[str]:
        yield self._change_note(address, text=(text or "").strip())

    @_with_messages
    def keep_star(self, address: Address, starred: bool) -> Iterator[str]:
        yield self._change_note(address, starred=starred)

    def _change_note(self, address: Address, **changes: Any) -> str:
        self.shelf.results(address.get("run")).keep_note(*place_in(address), **changes)
        return fragment("status", "Saved with the run.")

    @_with_messages
    def describe(self, address: Address) -> Iterator[str]:
        yield fragment("status", _WAIT)
        with self.shelf.lab(address.get("run")) as lab:
            lab.describe(lab.feature(*place_in(address)))
        yield fragment("refresh")

    @_with_messages
    def read_text(self, address: Address, text: str) -> Iterator[str]:
        text = steering.checked_text(text, "text")
        yield fragment("status", _WAIT)
        with self.shelf.lab(address.get("run")) as lab:
            feature = lab.feature(*place_in(address))
            example = lab.read_text(feature, text)
        yield fragment("own_text", example, max(example["peak"], feature.dose_unit or 0))

    @_with_messages
    def steer(self, address: Address, *values: Any) -> Iterator[str]:
        form = steering.Form(*values)
        snippet = form.as_python(self.shelf.results(address.get("run")).run.folder)
        yield fragment("status", _WAIT)
        with self.shelf.lab(address.get("run")) as lab:
            stream, lines = lab.stream_answers(form.intervention(lab), **form.question()), steering.in_words(form, lab)
        categories, answers = list(lab.config.coder.categories or ()), None
        while True:
            with self.shelf.model_lock:  # for one token, and never across a yield, so that others get their turn
                if (step := next(stream, None)) is None:
                    break
            yield fragment("pair", answers := step, lines, categories, None)
        yield fragment("pair", answers, lines, categories, snippet)

    @_with_messages
    def dose_curve(self, address: Address, *values: Any) -> Iterator[str]:
        (form := steering.Form(*values)).pushes()
        yield fragment("status", _WAIT)
        with self.shelf.lab(address.get("run")) as lab:
            table = steering.dose_curve(form, lab)
        yield fragment(
            "curve",
            f"{form.kind.lower()} {form.features}",
            drawn("explorer.figures", "dose_curve", table, form.unit),
            table.drop_duplicates("step").to_dict("records"),
            table_to_csv(table),
        )

    @_with_messages
    def rank_upload(self, address: Address, path: str | None, options: str) -> Iterator[str]:
        if not path:
            raise GroundlabError("No table is chosen. Upload one.")
        yield fragment("status", "Ranking.")
        pairs = (part.partition("=") for part in (options or "")[: steering.MAX_TEXT].split(";") if part.strip())
        source = with_options(path, **{name.strip(" -"): value.strip() or "?" for name, _, value in pairs})
        try:
            with collecting() as notices:
                key = self.shelf.add_upload(address.get("run"), source)
        except GroundlabError as error:  # the user knows the file by its name, not by where the server put it
            name = path.replace("\\", "/").rpartition("/")[2]
            raise GroundlabError(with_bare_options(str(error).replace(path, name))) from None
        rows = self.shelf.results(key).evidence.sort_values("r", ascending=False).to_dict("records")
        yield fragment("uploaded", Address(run=key), rows, list(map(with_bare_options, notices)))
