"""A run folder: its manifest, the tables and report that it publishes, and its cache."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd

from groundlab.errors import GroundlabError
from groundlab.store.cache import Cache
from groundlab.store.files import atomically, write_text

FORMAT_VERSION = 1
PUBLISHED = (
    "report.html",
    "steering.csv",
    "doses.csv",
    "word_shares.csv",
    "answers.jsonl",
    "features.json",
    "evidence.csv",
    "baselines.csv",
    "residual_index.safetensors",
    "ranking.csv",
    "ratings.csv",
    "activations.safetensors",
    "candidates.csv",
    "layers.csv",
    "profile.csv",
)
PUBLISHED_BY_BEHAVIOR = (
    *("leaderboard.csv", "scores.csv", "word_means.csv", "comparisons.csv", "convergence.csv", "failures.csv"),
    *("model_ratings.csv", "published.csv", "ceilings.csv", "coders.csv", "confusion.csv", "coder_effects.csv"),
)
PUBLISHED_BY_STUDIES = (
    *("dimensions.csv", "words.csv", "dominance.csv", "by_pos.csv", "correlations.csv", "validity.csv", "lexical.csv"),
    *("reliability.csv", "surveys.csv", "raters.csv", "means.csv", "stimuli.csv", "triplets.csv", "clusters.csv"),
    *("probe.csv", "held_out.csv", "predicted.csv", "rsa.csv", "partial.csv", "removal.csv"),
)
_LIBRARIES = ("groundlab", "torch", "transformers", "sae-lens", "numpy", "scipy", "pandas")
_TEXT_COLUMNS = (
    *("word", "noun", "theme", "property", "dimension", "other_dimension", "controls", "category", "measure", "subset"),
    *("condition", "control_for", "target", "component", "series", "damage", "experience"),
    *("model", "other_model", "coder", "label", "code"),
    *("variable", "outcome", "composite", "dominant", "pos", "survey", "rater"),
)
# A spreadsheet takes a cell that starts so for a formula. A leading apostrophe keeps it text.
_FORMULA = r"^('*[=+\-@\t\r])"
_ESCAPED = "^'" + _FORMULA[1:]


class Run:
    def __init__(self, folder: str | Path) -> None:
        """Open a run, or a place for one. Nothing is written until `claim`."""
        self.folder = Path(folder)
        self.cache = Cache(self.folder / "cache")
        self.manifest = self._read_manifest()

    def _read_manifest(self) -> dict[str, Any]:
        if not self.folder.exists() or (self.folder.is_dir() and not any(self.folder.glob("[!.]*"))):
            return {}
        try:
            manifest = json.loads((self.folder / "manifest.json").read_bytes())
            version = int(manifest["format_version"]) if manifest["tool"] == "groundlab" else None
        except (OSError, ValueError, KeyError, TypeError):
            version = None
        if version is None:
            raise GroundlabError(
                f"{self.folder} is not a groundlab run, or its manifest.json is damaged. Choose another folder."
            )
        if version > FORMAT_VERSION:
            raise GroundlabError(f"{self.folder} has the newer format {version}. Upgrade groundlab to open it.")
        return manifest

    def check_command(self, command: str) -> None:
        """One command's results are never replaced by another's."""
        if self.manifest.get("command", command) != command:
            raise GroundlabError(
                f"{self.folder} holds the results of `groundlab {self.manifest['command']}`. Choose another folder."
            )

    def claim(self, command: str) -> None:
        """Make this a run folder, before anything is cached in it."""
        self.manifest = self._read_manifest()
        self.check_command(command)
        if not self.manifest:
            self.note(tool="groundlab", format_version=FORMAT_VERSION, command=command)

    def describe(self, command: str, settings: Mapping[str, Any]) -> None:
        """Write the manifest. Whatever was published under other settings goes first; the cache stays."""
        self.claim(command)
        settings = json.loads(json.dumps(settings))
        if any(self.manifest.get(key) != value for key, value in settings.items()):
            for name in (*PUBLISHED, *PUBLISHED_BY_BEHAVIOR, *PUBLISHED_BY_STUDIES):
                (self.folder / name).unlink(missing_ok=True)
            self.manifest = {"tool": "groundlab", "format_version": FORMAT_VERSION, "command": command, **settings}
            self.note(libraries={name: version for name in _LIBRARIES if (version := _version(name))})

    def check_unchanged(self, settings: Mapping[str, Any]) -> None:
        for name, value in json.loads(json.dumps(settings)).items():
            if self.manifest.get(name) != value:
                raise GroundlabError(
                    f"{self.folder} was made with other inputs: its {name!r} has changed since. "
                    "Restore that, or bring the run up to date with `groundlab run`."
                )

    def note(self, **facts: object) -> None:
        """Add to the manifest what a stage found out."""
        self.manifest |= facts
        self.write_text("manifest.json", json.dumps(self.manifest, indent=2, ensure_ascii=False) + "\n")

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def write_text(self, name: str, text: str) -> None:
        write_text(self.folder / name, text)

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        self.write_text(name, table_to_csv(table))

    def read_table(self, name: str) -> pd.DataFrame:
        as_text = dict.fromkeys(_TEXT_COLUMNS, str)
        table = pd.read_csv(self.folder / name, dtype=as_text, keep_default_na=False, na_values=[""])
        texts = {name: table[name].replace(_ESCAPED, r"\1", regex=True) for name in as_text if name in table}
        return table.assign(**texts)

    def write_rows(self, name: str, rows: Iterable[Mapping[str, Any]]) -> None:
        with atomically(self.folder / name) as partial, partial.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)

    def read_json(self, name: str) -> Any:
        return parse_json((path := self.folder / name).read_bytes(), path)

    def read_rows(self, name: str) -> Iterator[dict[str, Any]]:
        with (path := self.folder / name).open("rb") as file:
            yield from (parse_json(line, path) for line in file)


def parse_json(text: bytes, source: Path) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise GroundlabError(f"{source} is damaged. Run its command again.") from None


def unescaped(cell: str) -> str:
    return re.sub(_ESCAPED, r"\1", cell)


def table_to_csv(table: pd.DataFrame, digits: int = 10) -> str:
    texts = {
        str(name): table[name].replace(_FORMULA, r"'\1", regex=True) for name in table.select_dtypes([object, "string"])
    }
    escaped = table.assign(**texts).rename(columns=lambda name: re.sub(_FORMULA, r"'\1", name))
    return escaped.to_csv(index=False, float_format=f"%.{digits}g", lineterminator="\n")


def _version(library: str) -> str | None:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None
