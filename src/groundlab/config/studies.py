"""The settings of probes, RSA and the studies of norms. Each is a keyword in Python and a flag on the command line."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from groundlab.config.reading import Reading, as_names, on_tables
from groundlab.config.settings import Section, Words, parse_layers


def _as_text(given: Any) -> Any:
    return str(given) if isinstance(given, Path) else given


Names = Annotated[list[str], BeforeValidator(as_names)]
Source = Annotated[str, BeforeValidator(_as_text)]
Sources = Annotated[list[Source], BeforeValidator(lambda given: [given] if isinstance(given, str | Path) else given)]
Permutations = Annotated[int, Field(ge=0, le=100_000)]


def _as_range(given: Any) -> Any:
    found = re.fullmatch(r"\s*(-?[\d.]+)\s*(?:-|\.\.|,|to)\s*(-?[\d.]+)\s*", given) if isinstance(given, str) else None
    if isinstance(given, str) and not found:
        raise ValueError("write a range like 1-7.")
    return found.groups() if found else given


Range = Annotated[tuple[float, float], BeforeValidator(_as_range)]


class StudySettings(Section):
    language: str | None = None  # by default that of registered norms, or English
    seed: Annotated[int, Field(ge=0)] = 0

    @model_validator(mode="before")
    @classmethod
    def _pass_on_reading_options(cls, given: dict[str, Any]) -> dict[str, Any]:
        options = {key: value for key, value in given.items() if key in Reading.model_fields}
        return on_tables({key: value for key, value in given.items() if key not in options}, options)


class VectorSettings(StudySettings):
    model: Source | None = None
    vectors: Source | None = None  # a file, or a run whose SAE features are the vectors
    layers: list[int] | None = None
    template: str | None = None
    pooling: Literal["mean", "first", "last"] = "mean"
    dtype: str = "auto"
    device: str = "auto"

    @field_validator("layers", mode="before")
    @classmethod
    def _read_ranges(cls, layers: Any) -> Any:
        return parse_layers(str(layers)) if isinstance(layers, str | int) else layers

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.model and self.vectors:
            raise ValueError("give --model or --vectors, not both.")
        if self.template is not None and self.template.count("{word}") != 1:
            raise ValueError("--template needs {word} exactly once.")
        if not self.model and (self.template or self.pooling != "mean"):
            raise ValueError("--template and --pooling shape only a --model's vectors. Leave them out.")
        return self


class ComparisonSettings(VectorSettings):
    untrained: bool = True
    permutations: Permutations = 1000
    max_words: Annotated[int, Field(ge=4)] | None = None

    @model_validator(mode="after")
    def _has_vectors(self) -> Self:
        if 0 < self.permutations < 20:
            raise ValueError("with under 20 permutations, p cannot fall below .05. Give more, or 0 for no test.")
        if not self.model and not self.vectors:
            raise ValueError("give --model or --vectors.")
        return self


class ProbeSettings(ComparisonSettings):
    norms: Source
    predict: Annotated[Words, BeforeValidator(_as_text)] | None = None  # unrated words


class RsaSettings(ComparisonSettings):
    norms: Source | None = None
    triplets: Source | None = None
    rdm: Sources = []
    items: Source | None = None
    first_item: Literal[0, 1] | None = None
    similarity: bool | None = None
    standardise: bool = True
    variables: Names | None = None
    variables_file: Source | None = None
    shuffles: Annotated[int, Field(ge=5, le=1000)] | None = None

    @model_validator(mode="after")
    def _has_people(self) -> Self:
        if sum(map(bool, (self.norms, self.triplets, self.rdm))) != 1:
            raise ValueError("give one of --norms, --triplets and --rdm.")
        return self


class SelectSettings(VectorSettings):
    norms: Source
    spread: str
    size: Annotated[int, Field(ge=3, le=200)] = 40
    words: Source | None = None
    length: Range | None = None
    controls: Names | None = None
    controls_file: Source | None = None
    clusters: Annotated[int, Field(ge=2, le=200)] | None = None
    cluster: Annotated[int, Field(ge=1)] | None = None


class DescribeSettings(StudySettings):
    norms: Source
    words: Names = []
    pos_column: str | None = None
    raters: Annotated[int, Field(ge=1)] | None = None


class CompareSettings(StudySettings):
    norms: Source
    other: Source
    pairs: Names = []


class LexicalSettings(StudySettings):
    norms: Source
    decisions: Source | None = None
    outcomes: Names = []
    predictors: Names = []
    frequencies: Source | None = None
    controls: Names | None = None
    controls_file: Source | None = None


class ReliabilitySettings(StudySettings):
    responses: Annotated[Sources, Field(min_length=1)]
    items: Source | None = None
    rater_column: str | None = None
    survey_column: str | None = None
    scale: Range | None = None
    checks: Sources = []
    max_failed: Annotated[int, Field(ge=0)] = 0
