"""The steering stage: the property task under each clamp, beside the unsteered model and random directions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from groundlab.config import Config
from groundlab.errors import GroundlabError, some_of
from groundlab.lab.recorder import Recorder
from groundlab.norms import load_words
from groundlab.progress import progress_bar
from groundlab.stats.shares import word_means
from groundlab.steering.effects import answer_shares, mean_distinct_properties, summarise_effects
from groundlab.store.keys import digest, file_sha256
from groundlab.tasks import parsing
from groundlab.tasks.chat_coder import ChatCoder
from groundlab.tasks.coder import DESCRIPTIONS, Coder, LocalCoder
from groundlab.tasks.parsing import HEADINGS, LABELS, parse_properties, without_cut_off_item
from groundlab.tasks.prompts import Turn, load_prompt

if TYPE_CHECKING:
    from groundlab.steering.interventions import Clamp, RandomPush

Row = dict[str, Any]
_LEADING_COLUMNS = ["condition", "target", "category", "share", "gain", "ci_low", "ci_high", "n_answers", "n_failed"]

_LABEL_COLUMNS = [
    *("condition", "kind", "control_for", "target", "dimension", "layer", "feature"),
    *("dose", "value", "natural_activation", "push_share"),
]


class Effects(NamedTuple):
    table: pd.DataFrame
    word_shares: pd.DataFrame
    answers: list[Row]


@dataclass(frozen=True)
class SteeringTask:
    recorder: Recorder
    coder: Coder
    prompt: Turn
    words: list[str]

    @property
    def turns(self) -> list[Turn]:
        return [self.prompt.about(word) for word in self.words]

    @property
    def seeds(self) -> list[int]:
        config = self.recorder.config
        return [1000 * config.seed + run for run in range(1, config.steering.runs + 1)]

    @property
    def _sampling(self) -> dict[str, Any]:
        return self.recorder.config.steering.model_dump(include={"max_new_tokens", "temperature", "stop"})

    @property
    def key(self) -> str:
        """All that shapes a condition's answers, but for its intervention."""
        return digest(self.recorder.identity, self.turns, self.seeds, self._sampling)

    @property
    def reader_key(self) -> str:
        """All that turns answers into codes, the parser's own rules included."""
        return digest(self.coder.key, file_sha256(Path(parsing.__file__)), self._wording)

    @property
    def _wording(self) -> dict[str, Any]:
        settings = self.recorder.config.steering
        return {"labels": [*LABELS, *settings.labels], "headings": [*HEADINGS, *settings.headings]}

    def describe(self, components: Iterable[str]) -> Row:
        """What the manifest says of the task. Refuses a target that the coder could never assign."""
        for name in components:
            if (target := self.recorder.config.steering.components[name].target) not in self.coder.categories:
                raise GroundlabError(
                    f"The component {name!r} aims at {target!r}, but the coder knows {some_of(self.coder.categories)}. "
                    "Change its target, or set `coder.categories` and `coder.chat`."
                )
        return {"hash": digest(self.turns), "seeds": self.seeds, "coder": self.coder.key, "reader": self.reader_key}

    def run(self, clamps: Sequence[tuple["Clamp", Row]]) -> list[Row]:
        """Answer under each clamp, which comes with its labels. Returns the conditions, each with its coded answers."""
        import torch

        from groundlab.steering.interventions import RandomPush, measure_push

        config = self.recorder.config
        conditions: list[Row] = [{"condition": "unsteered", "kind": "unsteered"}]
        edits: list[Clamp | RandomPush | None] = [None]
        self.recorder.record(self.turns, sorted({clamp.layer for clamp, _ in clamps}), "Measuring natural activations")
        for clamp, labels in clamps:
            resid = torch.from_numpy(self.recorder.residuals(self.turns, clamp.layer))
            facts = {"layer": clamp.layer, "feature": clamp.feature.index, "dose": clamp.dose, "value": clamp.value}
            facts |= measure_push(clamp, resid)
            conditions.append(labels | facts | {"kind": "clamp"})
            edits.append(clamp)
            for number in range(1, config.steering.random_directions + 1):
                names = {"condition": f"{labels['condition']}: random {number}", "control_for": labels["condition"]}
                conditions.append(labels | facts | names | {"kind": "random"})
                edits.append(RandomPush(clamp, 1000 * config.seed + number))
        answers = self._code([self._parse(samples) for samples in self._generate(edits)])
        return [condition | {"answers": rows} for condition, rows in zip(conditions, answers, strict=True)]

    def _generate(self, edits: Sequence["Clamp | RandomPush | None"]) -> list[list]:
        """Samples by [condition][word][run]. Each condition is cached by itself."""
        cache, task_key = self.recorder.cache, self.key
        keys = [(task_key, edit and edit.key) for edit in edits]
        todo = {key: edit for key, edit in zip(keys, edits, strict=True) if cache.get_json("answers", key) is None}
        if todo:
            model = self.recorder.unsteered_model
            prompts = [turn.render(model) for turn in self.turns]
            conditions = [[edit] if edit else [] for edit in todo.values()]
            samples = model.generate_under(conditions, prompts, self.seeds, progress="Steering", **self._sampling)
            for key, answers in zip(todo, samples, strict=True):
                cache.put_json("answers", key, answers)
        return [cache.get_json("answers", key) for key in keys]

    def _parse(self, samples: list) -> list[Row]:
        rows, wording = [], self._wording
        for word, turn, runs in zip(self.words, self.turns, samples, strict=True):
            # The line that the model continued is part of its answer. Earlier lines may be examples.
            opening = turn.prefill.rpartition("\n")[2]
            for run, (text, complete) in enumerate(runs, 1):
                properties = parse_properties(
                    opening + (text if complete else without_cut_off_item(text)), word, **wording
                )
                rows.append(
                    {"word": word, "run": run, "answer": text, "cut_off": not complete, "properties": properties}
                )
        return rows

    def _code(self, conditions: list[list[Row]]) -> list[list[Row]]:
        rows = [row for answers in conditions for row in answers]
        pairs = list(dict.fromkeys((row["word"], text) for row in rows for text in row["properties"] or ()))
        with progress_bar("Coding the properties", 1):
            code_of = dict(zip(pairs, self.coder.code(pairs), strict=True))
        for row in rows:
            row["codes"] = row["properties"] and [code_of[row["word"], text] for text in row["properties"]]
        return conditions

    def summarise(self, conditions: list[Row]) -> Effects:
        config = self.recorder.config
        shares = answer_shares(
            [condition["answers"] for condition in conditions], self.words, config.steering.runs, self.coder.categories
        )
        labels = pd.DataFrame(conditions).drop(columns="answers").reindex(columns=_LABEL_COLUMNS)
        labels["n_properties"] = [mean_distinct_properties(condition["answers"]) for condition in conditions]
        controls = {
            number: [index for index, other in enumerate(conditions) if other.get("control_for") == clamp["condition"]]
            for number, clamp in enumerate(conditions)
        }
        table = (
            summarise_effects(shares, self.coder.categories, controls, config.seed)
            .join(labels, on="number")
            .drop(columns="number")
        )
        table = table.reindex(columns=list(dict.fromkeys([*_LEADING_COLUMNS, *table.columns])))
        table = table.astype({"layer": "Int64", "feature": "Int64"})

        cells = pd.MultiIndex.from_product(
            [self.words, labels["condition"], self.coder.categories], names=["word", "condition", "category"]
        )
        by_word = pd.Series(word_means(shares).ravel(), cells).dropna().reset_index(name="share")
        answers = [{"condition": c["condition"]} | answer for c in conditions for answer in c["answers"]]
        return Effects(table, by_word, answers)


def why_no_coder(config: Config) -> str | None:
    """The local coder is never applied to a language or to categories that it was not made for."""
    if config.coder.chat is None and config.language != "en":
        return f"the local coder reads English only, and `language` is {config.language!r}; set `coder.chat`"
    if config.coder.chat is None and config.coder.categories:
        return "the local coder knows only its own four categories; set `coder.chat` to code into yours"
    return None


def make_task(recorder: Recorder, coder: Coder | None) -> SteeringTask:
    config = recorder.config
    if coder is None and (reason := why_no_coder(config)):
        raise GroundlabError(f"Answers cannot be coded: {reason}.")
    if coder is None and config.coder.chat:
        coder = ChatCoder(recorder.chat(config.coder.chat), config.coder.categories or DESCRIPTIONS)
    coder = coder or LocalCoder(config.coder.encoder, config.device)
    words = load_words(config.steering.words, config.language)
    return SteeringTask(recorder, coder, load_prompt(config.steering.prompt), words)
