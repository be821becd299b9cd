"""The steering form: what it asks of a lab, and the same as Python."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

import groundlab as gl
from groundlab.errors import GroundlabError
from groundlab.features.meaning import evenly_spaced
from groundlab.norms.registry import cues_of
from groundlab.results import Results

if TYPE_CHECKING:
    from groundlab.lab import Lab

MAX_TEXT, MAX_NEW_TOKENS = 2000, 256
CUE, TEXT = "A cue word", "Your own text"
_MAX_FEATURES, _CURVE_WORDS, _CURVE_RUNS, _CURVE_STEPS = 20, 12, 3, (0.25, 0.5, 1, 2, 4)
_FEATURE = re.compile(r"(\d{1,3})/(\d{1,8})(?:=(-?\d*\.?\d+))?")


class Form(NamedTuple):
    features: str
    kind: str  # Clamp or Add
    amount: float
    unit: str  # dose or value
    mode: str
    prompt: str
    seed: int
    max_new_tokens: int

    def pushes(self) -> list[tuple[int, int, float]]:
        """Each feature's layer, index and amount."""
        if self.amount is None or self.seed is None or not 0 <= self.seed < 2**53:
            raise GroundlabError("Give an amount, and a seed of 0 or more.")
        parts = (
            re.sub(r"\s*([/=])\s*", r"\1", checked_text(self.features, "list of features")).replace(",", " ").split()
        )
        found = [match for match in map(_FEATURE.fullmatch, parts) if match]
        if not 0 < len(found) == len(parts) <= _MAX_FEATURES:
            raise GroundlabError(f"Give up to {_MAX_FEATURES} features as LAYER/INDEX, such as 24/678, 17/12=0.5.")
        if len({(int(own[1]), int(own[2])) for own in found}) < len(found):
            raise GroundlabError("A feature is named twice. Name each once.")
        return [(int(own[1]), int(own[2]), float(own[3] or self.amount)) for own in found]

    def intervention(self, lab: "Lab", times: float = 1) -> Any:
        make = getattr(gl, self.kind)
        return gl.together(make(lab.feature(*place), **{self.unit: times * own}) for *place, own in self.pushes())

    def question(self) -> dict[str, Any]:
        """The keywords of `Lab.answers`."""
        asked = (
            {"word": checked_text(self.prompt, "cue word").strip()}
            if self.mode == CUE
            else {"text": checked_text(self.prompt, "text")}
        )
        return asked | {"seed": int(self.seed), "max_new_tokens": int(self.max_new_tokens)}

    def as_python(self, folder: Path) -> str:
        pushes = "".join(
            f"    gl.{self.kind}(lab.feature({layer}, {index}), {self.unit}={own!r}),\n"
            for layer, index, own in self.pushes()
        )
        keywords = ", ".join(f"{name}={value!r}" for name, value in self.question().items())
        return (
            f"import groundlab as gl\n\nlab = gl.Lab.from_run({str(folder)!r})\nsteering = gl.together(\n{pushes})\n"
            f"unsteered, steered = lab.answers(steering, {keywords})\n"
            'print(unsteered["answer"], steered["answer"], sep="\\n")'
        )


def checked_text(text: str | None, what: str) -> str:
    if not text or not text.strip():
        raise GroundlabError(f"The {what} is empty. Fill it in.")
    if len(text) > MAX_TEXT:
        raise GroundlabError(f"The {what} has {len(text):,} characters, and the limit is {MAX_TEXT:,}. Shorten it.")
    return text


def in_words(form: Form, lab: "Lab") -> list[str]:
    """What is done to each feature, in both units."""
    lines = []
    for layer, index, amount in form.pushes():
        unit, verb = lab.feature(layer, index).dose_unit, "is held at" if form.kind == "Clamp" else "gets an extra"
        value = amount * (unit or 0) if form.unit == "dose" else amount
        lines.append(
            f"{layer}/{index} {verb} activation {value:.4g}" + (f", which is dose {value / unit:.3g}." if unit else ".")
        )
    return lines


def dose_curve(form: Form, lab: "Lab") -> pd.DataFrame:
    """The form's amounts, halved and doubled, on a few of the run's cues."""
    words = evenly_spaced(list(cues_of(lab.config.steering.words, lab.config.language)), _CURVE_WORDS)
    amounts = {amount for *_, amount in form.pushes()}
    if amounts == {0}:
        raise GroundlabError("A curve runs from a quarter of the amount to four times it. Give one that is not 0.")
    steps = {f"{step * min(amounts):g}" if len(amounts) == 1 else f"\u00d7{step:g}": step for step in _CURVE_STEPS}
    conditions = {name: form.intervention(lab, step) for name, step in steps.items()}
    settings: dict[str, Any] = {"words": words, "runs": _CURVE_RUNS, "max_new_tokens": int(form.max_new_tokens)}
    return lab.ablation(conditions, controls=False, profiles=None, **settings).rename(columns={"condition": "step"})


def starting_values(results: Results, features: str | None) -> dict[str, Any]:
    """The feature asked for, or else the best; the dose that the run gave it, or else 1; and the run's first cue."""
    best = results.winners.sort_values("r").iloc[-1]
    features = features or f"{best['layer']:.0f}/{best['feature']:.0f}"
    values: dict[str, Any] = {"amount": 1.0, "unit": "dose", "mode": CUE}
    if results.run.has("steering.csv") and (place := _FEATURE.fullmatch(features)):
        table = results.run.read_table("steering.csv")
        own = table[
            (table["kind"] == "clamp") & (table["layer"] == int(place[1])) & (table["feature"] == int(place[2]))
        ]
        values["amount"] = next(iter(own["dose"].dropna()), 1.0)
    answers: Iterator[dict[str, Any]] = (
        results.run.read_rows("answers.jsonl") if results.run.has("answers.jsonl") else iter([])
    )
    cue = next(answers, {"word": results.activations.words[0]})["word"]
    tokens = min(results.run.manifest["config"]["steering"]["max_new_tokens"], MAX_NEW_TOKENS // 2)
    return values | {"features": features, "prompt": cue, "max_new_tokens": tokens}
