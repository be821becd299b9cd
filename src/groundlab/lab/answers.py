"""The property task under any conditions: generate, parse, code and score. Each condition is cached by itself."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from groundlab.config import Config
from groundlab.config.settings import SteeringConfig, dimension_name
from groundlab.errors import GroundlabError, some_of
from groundlab.features.meaning import evenly_spaced
from groundlab.lab.recorder import Recorder
from groundlab.models.chat import ROUND_SIZES
from groundlab.norms.registry import cues_of, load_norms
from groundlab.progress import Advance, progress_bar
from groundlab.stats.shares import mean_present
from groundlab.steering.costs import cue_relevance
from groundlab.store.keys import digest, file_sha256
from groundlab.tasks import parsing
from groundlab.tasks.chat_coder import ChatCoder
from groundlab.tasks.coder import DESCRIPTIONS, Coder, LocalCoder
from groundlab.tasks.parsing import HEADINGS, LABELS, parse_properties, without_cut_off_item
from groundlab.tasks.prompts import Turn, load_prompt
from groundlab.tasks.shares import code_answers, pairs_in

Row = dict[str, Any]
_MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_N_TUNING_WORDS = 75


class Condition(NamedTuple):
    labels: Row  # at least `condition` and `kind`
    edits: Sequence[Any] = ()
    prompt: Turn | None = None  # if not the task's
    is_random: bool = False  # these are many, so they get fewer runs and no perplexity


UNSTEERED = Condition({"condition": "unsteered", "kind": "unsteered"})


@dataclass(frozen=True)
class PropertyTask:
    recorder: Recorder
    settings: SteeringConfig
    coder: Coder
    prompt: Turn
    words: list[str]

    def turns(self, prompt: Turn | None = None) -> list[Turn]:
        return [(prompt or self.prompt).about(word) for word in self.words]

    def seeds(self, condition: Condition = UNSTEERED) -> list[int]:
        n_runs = min(self.settings.runs, self.settings.random_runs) if condition.is_random else self.settings.runs
        return [1000 * self.recorder.config.seed + run for run in range(1, n_runs + 1)]

    def on_tuning_words(self, rated_words: Sequence[str]) -> "PropertyTask":
        """The same task on words that it does not report, so that a dose is never judged where it was chosen."""
        source, reported = self.settings.tuning_words, set(self.words)
        offered = rated_words if source is None else list(cues_of(source, self.recorder.config.language))
        words = [word for word in offered if word not in reported]
        if len(words) < 2:
            raise GroundlabError("Doses are tried on words other than the cues. Give some as `steering.tuning_words`.")
        words = evenly_spaced(words, _N_TUNING_WORDS) if source is None else words
        return replace(self, words=words, settings=self.settings.model_copy(update={"words": words, "profiles": None}))

    def asking_for(self, category: str | None) -> Turn | None:
        """The prompt that simply asks for properties of a category, if one is given or can be worded."""
        config = self.recorder.config
        if category in self.settings.asking:
            return load_prompt(self.settings.asking[category])
        descriptions = config.coder.categories or DESCRIPTIONS
        if category in descriptions and config.language == "en":
            return self.prompt.with_request(f"Each property must be {descriptions[category]}.")
        return None

    @cached_property
    def profiles(self) -> np.ndarray | None:
        """People's shares, as [word, category], with NaN for a word that they were not given."""
        source = self.settings.profiles
        if source is None and (self.settings.words != "harpaintner" or {*self.coder.categories} != {*DESCRIPTIONS}):
            return None
        table = load_norms(source or "harpaintner", self.recorder.config.language)
        columns = [dimension_name(category) for category in self.coder.categories]
        if not set(columns) <= set(table.columns) or not table.index.isin(self.words).any():
            raise GroundlabError(
                f"{source} needs some of the cue words and a column for each of {some_of(columns)}. "
                "Check `steering.profiles`."
            )
        return table.reindex(self.words)[columns].to_numpy(float)

    @property
    def encoder_name(self) -> str:
        config = self.recorder.config
        return self.settings.encoder or (config.coder.encoder if config.language == "en" else _MULTILINGUAL_ENCODER)

    def describe(self) -> Row:
        """What the manifest says of the task. It reads every file that the settings name."""
        for category in self.settings.asking:
            self.check_target(category, "`steering.asking` has a prompt for")
        requests = [self.asking_for(category) for category in self.coder.categories]
        inputs = digest(self.turns(), requests, None if self.profiles is None else self.profiles.tolist())
        return {"hash": inputs, "seeds": self.seeds(), "coder": self.coder.key, "reader": self._reader_key}

    def check_target(self, category: str, context: str) -> None:
        if category not in self.coder.categories:
            raise GroundlabError(
                f"{context} {category!r}, but the coder knows {some_of(self.coder.categories)}. "
                "Change it, or set `coder.categories` and `coder.chat`."
            )

    def check_readers(self) -> None:
        """Fail now, rather than after the answers are generated."""
        self.coder.check()
        self._relevance([(self.words[0], self.words[0])])

    def prepare(self, conditions: Sequence[Condition], label: str) -> None:
        """Do whatever the cache lacks for these conditions, a round at a time."""
        cache, todo = self.recorder.cache, {self._key(condition): condition for condition in conditions}
        lacking = [c for c in todo.values() if not cache.has_json("read", self._read_key(c))]
        if not lacking:
            return
        self.check_readers()
        unanswered = [c for c in lacking if not cache.has_json("answers", self._key(c))]
        n_answers = sum(len(self.words) * len(self.seeds(condition)) for condition in unanswered)
        if unanswered:
            _ = self.recorder.unsteered_model  # loading shows a bar of its own
        with progress_bar(label, 1.2 * n_answers + 1) as advance:  # the rest is reading
            for batch in self._rounds(unanswered):
                self._generate(batch, advance)
            for batch in self._rounds(lacking):
                self._read(batch)
                advance(0.2 * n_answers * len(batch) / len(lacking))

    def answers(self, condition: Condition) -> list[Row]:
        """Those of a prepared condition, by word and run."""
        return self.recorder.cache.get_json("read", self._read_key(condition))

    def _key(self, condition: Condition) -> str:
        """All that shapes a condition's answers."""
        edits = [edit.key for edit in condition.edits]
        return digest(self._task_key, condition.prompt or self.prompt, self.seeds(condition), edits)

    def _read_key(self, condition: Condition) -> tuple:
        return self._key(condition), self._reader_key, condition.is_random

    @cached_property
    def _task_key(self) -> str:
        return digest(self.recorder.identity, self.prompt, self.words, sampling_of(self.settings))

    @cached_property
    def _reader_key(self) -> str:
        """All that turns answers into codes and costs, the parser's own rules included."""
        return digest(self.coder.key, self.encoder_name, file_sha256(Path(parsing.__file__)), _wording(self.settings))

    def _rounds(self, conditions: Sequence[Condition]) -> Iterator[list[Condition]]:
        """Conditions that can share a batch: with one prompt and one list of seeds."""
        from groundlab.models.hardware import choose_device

        size = ROUND_SIZES["cpu" if choose_device(self.recorder.config.device).type == "cpu" else "gpu"]
        alike: dict[tuple, list[Condition]] = {}
        for condition in conditions:
            alike.setdefault((condition.prompt, len(self.seeds(condition))), []).append(condition)
        for (_, n_runs), group in alike.items():
            n_rounds = min(len(group), -(-len(group) * n_runs * len(self.words) // size))
            yield from ([group[i] for i in part] for part in np.array_split(range(len(group)), n_rounds))

    def _generate(self, batch: Sequence[Condition], advance: Advance) -> None:
        from groundlab.models.generation import NotFinite

        model = self.recorder.unsteered_model
        prompts = [turn.render(model) for turn in self.turns(batch[0].prompt)]
        edits, seeds = [condition.edits for condition in batch], self.seeds(batch[0])
        try:
            samples = model.generate_under(edits, prompts, seeds, progress=advance, **sampling_of(self.settings))
        except NotFinite:
            if len(batch) == 1:
                raise GroundlabError(
                    f"The model's activations are not finite under {batch[0].labels['condition']!r}. "
                    "Lower its dose; the conditions that finished are kept."
                ) from None
            for condition in batch:  # one at a time, to name the one at fault and to keep those before it
                self._generate([condition], advance)
            return
        for condition, own in zip(batch, samples, strict=True):
            self.recorder.cache.put_json("answers", self._key(condition), own)

    def _read(self, batch: Sequence[Condition]) -> None:
        parsed = [self._parse(condition) for condition in batch]
        rows = [row for answers in parsed for row in answers]
        code_answers(rows, self.coder)
        pairs = pairs_in(rows)
        relevance_of = dict(zip(pairs, self._relevance(pairs), strict=True))
        for row in rows:
            word, texts = row["word"], row["properties"] or ()
            # Naming the cue again says nothing about it.
            scores = [relevance_of[word, text] for text in dict.fromkeys(texts) if text.lower() != word.lower()]
            relevance = float(mean_present(np.array(scores), axis=0))
            row["relevance"] = None if np.isnan(relevance) else relevance
        self._add_losses([answers for c, answers in zip(batch, parsed, strict=True) if not c.is_random])
        for condition, answers in zip(batch, parsed, strict=True):
            self.recorder.cache.put_json("read", self._read_key(condition), answers)

    def _parse(self, condition: Condition) -> list[Row]:
        samples = self.recorder.cache.get_json("answers", self._key(condition))
        return [
            {"word": word, "run": run} | parse_answer(self.settings, word, turn, text, complete)
            for word, turn, runs in zip(self.words, self.turns(condition.prompt), samples, strict=True)
            for run, (text, complete) in enumerate(runs, 1)
        ]

    def _relevance(self, pairs: Sequence[tuple[str, str]]) -> np.ndarray:
        if self.encoder_name == "none":
            return np.full(len(pairs), np.nan)
        from groundlab.tasks.embedding import open_encoder

        return cue_relevance(pairs, self.words, open_encoder(self.encoder_name, self.recorder.config.device).embed)

    def _add_losses(self, conditions: Sequence[Sequence[Row]]) -> None:
        """Each answer's cross-entropy and length, as a reply of the unsteered model to the task's own prompt."""
        cache = self.recorder.cache
        texts = [[(row["word"], row["answer"]) for row in answers] for answers in conditions]
        if lacking := [own for own in texts if not cache.has_json("losses", (self._task_key, own))]:
            model, pairs = self.recorder.unsteered_model, list(dict.fromkeys(chain(*lacking)))
            prompt_of = {word: self.prompt.about(word).render(model) for word in self.words}
            losses = model.answer_losses([prompt_of[word] for word, _ in pairs], [text for _, text in pairs])
            loss_of = {pair: {"loss": own.sum(), "n_tokens": len(own)} for pair, own in zip(pairs, losses, strict=True)}
            for own in lacking:
                cache.put_json("losses", (self._task_key, own), [loss_of[pair] for pair in own])
        for answers, own in zip(conditions, texts, strict=True):
            for row, loss in zip(answers, cache.get_json("losses", (self._task_key, own)), strict=True):
                row |= loss


def sampling_of(settings: SteeringConfig) -> dict[str, Any]:
    return settings.model_dump(include={"max_new_tokens", "temperature", "top_k", "top_p", "stop"})


def parse_answer(settings: SteeringConfig, word: str, turn: Turn, text: str, complete: bool) -> Row:
    whole = turn.opening + (text if complete else without_cut_off_item(text))
    return {"answer": text, "cut_off": not complete, "properties": parse_properties(whole, word, **_wording(settings))}


def _wording(settings: SteeringConfig) -> dict[str, Any]:
    return {"labels": [*LABELS, *settings.labels], "headings": [*HEADINGS, *settings.headings]}


def why_no_coder(config: Config) -> str | None:
    """The local coder is never applied to a language or to categories that it was not made for."""
    if config.coder.chat is None and config.language != "en":
        return f"the local coder reads English only, and `language` is {config.language!r}; set `coder.chat`"
    if config.coder.chat is None and config.coder.categories:
        return "the local coder knows only its own four categories; set `coder.chat` to code into yours"
    return None


def make_coder(recorder: Recorder) -> Coder:
    config = recorder.config
    if reason := why_no_coder(config):
        raise GroundlabError(f"Answers cannot be coded: {reason}.")
    if config.coder.chat:
        return ChatCoder(recorder.chat(config.coder.chat), config.coder.categories or DESCRIPTIONS)
    return LocalCoder(config.coder.encoder, config.device)


def make_task(recorder: Recorder, settings: SteeringConfig, coder: Coder) -> PropertyTask:
    words = list(cues_of(settings.words, recorder.config.language))
    return PropertyTask(recorder, settings, coder, load_prompt(settings.prompt), words)
