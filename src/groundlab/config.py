"""The settings of a run: a preset or a TOML file, with overrides."""

import re
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from groundlab.errors import GroundlabError, some_of
from groundlab.paths import bundled, read_text

Count = Annotated[int, Field(ge=1)]

# Settings that may name a file. A relative path in a TOML file starts from that file's folder.
_PATH_KEYS = {"model", "norms", "corpus", "path", "words", "user_file", "encoder", "controls_file", "dataset"}


def dimension_name(name: str) -> str:
    """The one spelling of a dimension: "Taste Smell" is `taste_smell`."""
    return "_".join(name.lower().split())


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

    @model_validator(mode="after")
    def _holds_no_key(self) -> Self:
        """Settings are written to the manifest."""
        if self.base_url is not None and not re.fullmatch(r"https?://[^@?#\s]+", self.base_url):
            raise ValueError("`base_url` must be a plain http(s) address, with no password or query.")
        if self.api_key_env is not None and not re.fullmatch(r"[A-Z][A-Z0-9_]*", self.api_key_env):
            raise ValueError("`api_key_env` takes the NAME of an environment variable, not the key itself.")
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


class SteeringConfig(Section):
    enabled: bool = True
    words: str = "harpaintner"
    prompt: Prompt = Prompt(user=_ASK, prefill=_PREFILL)
    runs: Annotated[int, Field(ge=1, le=1000)] = 10
    max_new_tokens: Count = 64
    temperature: Annotated[float, Field(ge=0)] = 1.0
    stop: str | None = None
    labels: list[str] = []  # what stands before the list, besides the English "Properties:"
    headings: list[str] = []  # what stands before the cue, besides "Word:"
    dose: float = 2.0
    doses: dict[str, dict[int, float]] = {}  # exceptions to `dose`, by the SAE's name and the feature's index
    random_directions: Annotated[int, Field(ge=0, le=1000)] = 10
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

    @field_validator("stop")
    @classmethod
    def _is_a_pattern(cls, stop: str | None) -> str | None:
        try:
            re.compile(stop or "")
        except re.error as error:
            raise ValueError(f"not a regular expression ({error}).") from None
        return stop


class CoderConfig(Section):
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"  # or a folder that holds a copy
    chat: ChatConfig | None = None  # codes in place of the local coder
    categories: Annotated[dict[str, str], Field(min_length=2)] | None = None  # names and descriptions, for `chat`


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


def preset_names() -> list[str]:
    return sorted(path.stem for path in bundled("sae_configs").glob("*.toml"))


def load_config(source: str | Path, overrides: Mapping[str, Any] | None = None) -> Config:
    """Read a preset or a TOML file. `overrides` maps dotted keys to values, as in {"steering.runs": 2}."""
    settings = _read_settings(str(source), Path(), ())
    for dotted, value in (overrides or {}).items():
        for key in reversed(dotted.split(".")):
            value = {key: value}
        settings = _merge(settings, _anchor_paths(value, Path()))
    return validated(Config, settings, f"the settings of {source}")


def validated(section: type[AnySection], settings: Mapping[str, Any], place: str) -> AnySection:
    try:
        return section.model_validate(dict(settings))
    except ValidationError as invalid:
        error = invalid.errors()[0]
        where = ".".join(map(str, error["loc"]))
        problem = error["msg"].removeprefix("Value error, ")
        raise GroundlabError(f"In {place}{f', at {where}' if where else ''}: {problem}") from None


def parse_override(assignment: str) -> tuple[str, Any]:
    """Read KEY=VALUE, where the value is TOML if it can be and text otherwise."""
    key, equals, text = assignment.partition("=")
    if not equals:
        raise GroundlabError(f"--set {assignment} has no value. Write KEY=VALUE, as in --set norms=troche.")
    try:
        return key.strip(), tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return key.strip(), text.strip()


def _read_settings(source: str, folder: Path, visited: tuple[Path, ...]) -> dict[str, Any]:
    path = bundled("sae_configs") / f"{source}.toml" if source in preset_names() else folder / source
    if not path.is_file():
        raise GroundlabError(f"{source} is neither a TOML file nor a preset. The presets: {some_of(preset_names())}.")
    if path.resolve() in visited:
        raise GroundlabError(f"{path} extends itself. Remove one `extends`.")
    try:
        settings = _anchor_paths(tomllib.loads(read_text(path, max_mb=1)), path.parent)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise GroundlabError(f"{path} is not valid TOML: {error}.") from None
    if base := settings.pop("extends", None):
        return _merge(_read_settings(str(base), path.parent, (*visited, path.resolve())), settings)
    return settings


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Tables merge key by key, but a prompt is replaced whole, and naming one source of SAEs drops the others."""
    if changes.keys() & Prompt.model_fields:
        return changes
    sources = [{"path"}, {"train"}, {"release", "id"}]
    dropped = {key for source in sources if source & changes.keys() for key in set().union(*sources) - source}
    merged = {key: value for key, value in base.items() if key not in dropped}
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merge(merged[key], value) if both_tables else value
    return merged


def _anchor_paths(value: Any, folder: Path, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _anchor_paths(item, folder, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchor_paths(item, folder) for item in value]
    if key not in _PATH_KEYS or not isinstance(value, str | Path):
        return value
    path = folder / Path(value).expanduser()
    # A registered name such as `demo` must not turn into a run folder that happens to be called so.
    is_path = (
        path.is_file()
        if key in ("norms", "words", "controls_file")
        else key == "path" or (path.exists() and value != "")
    )
    return str(path.resolve()) if is_path else str(value)
