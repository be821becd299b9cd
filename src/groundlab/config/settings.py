"""Every setting of a run, with its default and its limits."""

import json
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from groundlab.errors import GroundlabError

Count = Annotated[int, Field(ge=1)]


def dimension_name(name: str) -> str:
    """The one spelling of a dimension: "Taste Smell" is `taste_smell`."""
    return "_".join(name.lower().split())


def as_pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise GroundlabError(f"{text!r} is not a regular expression ({error}).") from None
    return text


Pattern = Annotated[str, AfterValidator(as_pattern)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _explain_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                close = get_close_matches(key.lower(), cls.model_fields, n=1)
                remedy = f"Did you mean {close[0]!r}?" if close else f"Use one of {', '.join(cls.model_fields)}."
                raise ValueError(f"unknown key {key!r}. {remedy}")
        return given


AnySection = TypeVar("AnySection", bound=Section)


class Prompt(Section):
    """A user's chat turn and the start of the reply; with no turn, plain text to complete. `{word}` is the cue."""

    user: str | None = None
    user_file: str | None = None
    prefill: str = ""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.user and self.user_file:
            raise ValueError("give `user` or `user_file`, not both.")
        if self.prefill.endswith(" "):
            raise ValueError("`prefill` ends in a space, which would become a token of its own. Remove it.")
        return self


class SaeTraining(Section):
    """SAEs trained on first use, on the cloze corpus and on the model's own answers about `words`."""

    words: str = "demo-training"
    sentences: Count = 2000  # about this many of the corpus's, evenly spaced
    width: Count = 1024
    k: Count = 16
    steps: Count = 1000


class SaeConfig(Section):
    """Where the SAEs come from. `{layer}` in `id` or `path` is the layer, and `{next_layer}` the one after it."""

    release: str | None = None
    id: str | None = None
    path: str | None = None
    train: SaeTraining | None = None
    require_fit: bool = True

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.path or self.train or (self.release and self.id)):
            raise ValueError("give `release` and `id`, or a `path`, or a `train` table.")
        return self


class CandidatesConfig(Section):
    min_nouns: Count = 5


_ASK = (
    "Name four properties, situations or associations that the word '{word}' brings to mind. Give no synonyms. "
    "Answer in exactly this form:\nWord: {word}\nProperties: first, second, third, fourth"
)
_PREFILL = "Word: {word}\nProperties:"


class RankingConfig(Section):
    prompts: Annotated[list[Prompt], Field(min_length=1)] = [
        Prompt(user=_ASK, prefill=_PREFILL),
        Prompt(user="What is typical of '{word}'? Reply with four short properties.", prefill=_PREFILL),
        Prompt(user="Which four words does '{word}' make you think of?", prefill="Word: {word}\nWords:"),
    ]


class EvidenceConfig(Section):
    permutations: Annotated[int, Field(ge=100, le=100_000)] = 1000
    controls: list[str] | None = None  # by default, concreteness or the nearest thing to it
    controls_file: str | None = None
    max_words: Annotated[int, Field(ge=20, le=5000)] = 1500  # for the baselines

    @field_validator("controls", mode="before")
    @classmethod
    def _split(cls, names: Any) -> Any:
        return names.split(",") if isinstance(names, str) else names


class ChatConfig(Section):
    """A local model or, with `base_url`, one behind an OpenAI-compatible endpoint."""

    model: str
    base_url: str | None = None
    api_key_env: str | None = None
    concurrency: Annotated[int, Field(ge=1, le=512)] = 16
    retries: Annotated[int, Field(ge=0, le=20)] = 4
    timeout: Annotated[float, Field(gt=0)] = 600
    extra_body: dict[str, Any] = {}  # further fields of each request, such as `reasoning`

    @field_validator("extra_body", mode="before")
    @classmethod
    def _read_json(cls, given: Any) -> Any:
        return json.loads(given) if isinstance(given, str) else given

    @model_validator(mode="after")
    def _holds_no_key(self) -> Self:
        """Settings are written to the manifest."""
        if self.base_url is not None and not re.fullmatch(r"https?://[^@?#\s]+", self.base_url):
            raise ValueError("`base_url` must be a plain http(s) address, with no password or query.")
        if self.api_key_env is not None and not re.fullmatch(r"[A-Z][A-Z0-9_]*", self.api_key_env):
            raise ValueError("`api_key_env` takes the NAME of an environment variable, not the key itself.")
        if any(re.search(r"(?i)key$|secret|password|authori[sz]ation", name) for name in self.extra_body):
            raise ValueError("`extra_body` is written to disk, so it may hold no key. Use `api_key_env`.")
        if shaping := sorted(self.extra_body.keys() & {"stream", "n", "model", "messages", "temperature"}):
            raise ValueError(f"`extra_body` may not set `{shaping[0]}`, which groundlab decides. Remove it.")
        return self


class MeaningConfig(Section):
    texts: Annotated[int, Field(ge=1, le=1_000_000)] = 5000
    dataset: str | None = None  # by default, the cloze corpus
    column: str = "text"
    subset: str | None = None
    labeller: ChatConfig | None = None


class Component(Section):
    dimensions: list[str]
    target: str

    @field_validator("dimensions")
    @classmethod
    def _spell_as_in_norms(cls, names: list[str]) -> list[str]:
        return [dimension_name(name) for name in names]


_TROCHE_SENSES = ["color", "taste_smell", "tactile", "visual_form", "auditory"]


class Intact(Section):
    """How much worse than the unsteered model's the answers may be, and still count as intact."""

    more_failures: Annotated[float, Field(ge=0)] = 0.05
    more_repetition: Annotated[float, Field(ge=0)] = 0.1
    perplexity_ratio: Annotated[float, Field(ge=1)] = 5.0  # fluent answers to another prompt can come near this
    relevance_kept: Annotated[float, Field(ge=0, le=1)] = 2 / 3  # of its margin over chance


def _as_words(given: Any) -> Any:
    """The name of a list or a file stays as it is, and text with commas is a list itself."""
    if isinstance(given, str) and ("," not in given or Path(given.split("::")[0]).exists()):
        return given
    words = given.split(",") if isinstance(given, str) else given
    if not isinstance(words, Iterable) or not (words := [str(word).strip() for word in words if str(word).strip()]):
        raise ValueError("give a file, a registered name, or some words.")
    return words


Words = Annotated[str | list[str], BeforeValidator(_as_words)]
ControlCount = Annotated[int, Field(ge=0, le=1000)]


class SteeringConfig(Section):
    enabled: bool = True
    words: Words = "harpaintner"
    prompt: Prompt = Prompt(user=_ASK, prefill=_PREFILL)
    runs: Annotated[int, Field(ge=1, le=1000)] = 10
    max_new_tokens: Count = 64
    temperature: Annotated[float, Field(ge=0)] = 1.0
    top_k: Annotated[int, Field(ge=0)] | None = None  # this and `top_p` are the model's own by default
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    stop: Pattern | None = None
    labels: list[str] = []  # what stands before the list, besides the English "Properties:"
    headings: list[str] = []  # what stands before the cue, besides "Word:"
    dose: Annotated[list[float | Literal["auto"]], Field(min_length=1)] = ["auto"]
    doses: dict[str, dict[int, float]] = {}  # exceptions to a fixed `dose`, by the SAE's name and the feature's index
    dose_ladder: list[Annotated[float, Field(gt=0)]] = [0.25, 0.5, 1, 2, 4, 8]
    tuning_words: Words | None = None  # by default, some of the rated words
    intact: Intact = Intact()
    necessity: list[Count] = [1, 5, 20]
    random_directions: ControlCount = 20
    random_features: ControlCount = 20
    random_runs: Count = 3
    asking: dict[str, Prompt] = {}  # by category; by default, `prompt` with a sentence added
    profiles: str | None = None  # people's shares; by default Harpaintner's, if those are the `words`
    encoder: str | None = None  # for relevance, or "none"; by default, one for the language
    # The dimensions of Troche et al. and of the Lancaster norms.
    components: dict[str, Component] = {
        "sensory": Component(
            dimensions=[*_TROCHE_SENSES, "visual", "haptic", "gustatory", "olfactory"], target="sensorimotor"
        ),
        "motor": Component(dimensions=["motion_self"], target="sensorimotor"),
        "internal": Component(
            dimensions=["emotion", "polarity", "moral", "thought", "interoceptive"], target="internal"
        ),
        "social": Component(dimensions=["social"], target="social"),
        "magnitude": Component(dimensions=["space", "quantity", "time"], target="verbal"),
    }

    @field_validator("dose", "dose_ladder", "necessity", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        if isinstance(given, str):
            return [part.strip().lower() for part in given.split(",") if part.strip()]
        return given if isinstance(given, Iterable) else [given]

    @model_validator(mode="after")
    def _can_choose_a_dose(self) -> Self:
        if "auto" in self.dose and not self.dose_ladder:
            raise ValueError("an automatic `dose` needs a `dose_ladder`. Give one, or a number as the dose.")
        return self


class CoderConfig(Section):
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"  # or a folder that holds a copy
    chat: ChatConfig | None = None  # codes in place of the local coder
    categories: Annotated[dict[str, str], Field(min_length=2)] | None = None  # names and descriptions, for `chat`


class BehaviorConfig(Section):
    """The behavioural tasks behind the grounding profile."""

    tasks: list[str] = []
    runs: Annotated[int, Field(ge=1, le=1000)] = 10
    expected_ratings: bool = True
    panel_size: Annotated[int, Field(ge=1)] | None = None  # people for each word of the property norms

    @field_validator("tasks", mode="before")
    @classmethod
    def _split(cls, names: Any) -> Any:
        return [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else names


class Config(Section):
    model: str
    dtype: str = "auto"
    device: str = "auto"
    layers: Annotated[list[int], Field(min_length=1)]
    norms: str = "troche"
    corpus: str = "default"  # a file or a folder, or "none"
    language: str = "en"
    seed: Annotated[int, Field(ge=0)] = 0
    sae: SaeConfig
    candidates: CandidatesConfig = CandidatesConfig()
    ranking: RankingConfig = RankingConfig()
    evidence: EvidenceConfig = EvidenceConfig()
    meaning: MeaningConfig = MeaningConfig()
    steering: SteeringConfig = SteeringConfig()
    coder: CoderConfig = CoderConfig()
    behavior: BehaviorConfig = BehaviorConfig()

    @field_validator("layers", mode="before")
    @classmethod
    def _read_ranges(cls, layers: Any) -> Any:
        return parse_layers(str(layers)) if isinstance(layers, str | int) else layers

    @field_validator("layers")
    @classmethod
    def _sort(cls, layers: list[int]) -> list[int]:
        return sorted(set(layers))


def parse_layers(text: str) -> list[int]:
    """Read "9,17" or "0-33"."""
    spans = [re.fullmatch(r"\s*(\d{1,3})\s*(?:-\s*(\d{1,3})\s*)?", part) for part in text.split(",")]
    ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) if span else range(0) for span in spans]
    if not all(ranges):
        raise GroundlabError(f"{text!r} is not a list of layers. Write it like 9,17 or 0-33.")
    return sorted({layer for layers in ranges for layer in layers})


def validated(section: type[AnySection], settings: Mapping[str, Any], place: str) -> AnySection:
    try:
        return section.model_validate(dict(settings))
    except ValidationError as invalid:
        error = invalid.errors()[0]
        where = ".".join(map(str, error["loc"]))
        problem = error["msg"].removeprefix("Value error, ")
        raise GroundlabError(f"In {place}{f', at {where}' if where else ''}: {problem}") from None
