"""What is kept of single features beside a run's results: the user's notes and stars, and descriptions made later."""

import json
import threading
from typing import Any, NamedTuple

from groundlab.errors import GroundlabError
from groundlab.store.keys import digest
from groundlab.store.run import Run

MAX_NOTE = 5000
_WRITING = threading.Lock()

Place = tuple[int, int]  # layer, index


class Note(NamedTuple):
    text: str = ""
    starred: bool = False


def read_notes(run: Run) -> dict[Place, Note]:
    """Those on the run's present SAEs. Any on others stay in the file, for the day that those come back."""
    rows = (row for row in _rows(run) if row["sae"] == _sae_of(run, row["layer"]))
    return {(row["layer"], row["feature"]): Note(row["note"], row["starred"]) for row in rows}


def write_note(run: Run, layer: int, index: int, text: str | None, starred: bool | None) -> None:
    if text and len(text) > MAX_NOTE:
        raise GroundlabError(f"This note has {len(text):,} characters, and the limit is {MAX_NOTE:,}. Shorten it.")
    own = {"sae": _sae_of(run, layer), "layer": layer, "feature": index}
    with _WRITING:
        old = read_notes(run).get((layer, index), Note())
        note = Note(old.text if text is None else text, old.starred if starred is None else starred)
        rows = [row for row in _rows(run) if any(row[key] != value for key, value in own.items())]
        rows += [own | {"note": note.text, "starred": note.starred}] * (note != Note())
        run.write_text("notes.json", json.dumps(rows, indent=1, ensure_ascii=False) + "\n")


def _rows(run: Run) -> list[dict[str, Any]]:
    try:
        rows = run.read_json("notes.json") if run.has("notes.json") else []
        return [{key: row[key] for key in ("sae", "layer", "feature", "note", "starred")} for row in rows]
    except (GroundlabError, KeyError, TypeError):
        raise GroundlabError(f"{run.folder / 'notes.json'} is damaged. Mend it, or move it away.") from None


def _sae_of(run: Run, layer: int) -> str:
    if sae := (run.manifest.get("saes") or {}).get(str(layer)):
        return f"{sae['name']} at {sae['revision']}"
    return digest(run.manifest["activations"]["sha256"])


def keep_description(run: Run, about: dict[str, Any]) -> None:
    run.cache.put_json(_described(run), (about["layer"], about["feature"]), about)


def read_descriptions(run: Run) -> dict[Place, dict[str, Any]]:
    """Those of features.json, and any that `Lab.describe` has made under the run's present settings."""
    published = run.read_json("features.json") if run.has("features.json") else []
    return {(about["layer"], about["feature"]): about for about in [*run.cache.all_json(_described(run)), *published]}


def _described(run: Run) -> str:
    return "described-" + digest([run.manifest.get(name) for name in ("model", "saes", "corpus", "meaning")])
