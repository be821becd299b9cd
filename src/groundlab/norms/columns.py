"""What a column's name says: which sense it rates, and whether it holds a mean, a spread or a count."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

SENSES = ("visual", "auditory", "gustatory", "olfactory", "haptic")
PERCEPTUAL = (*SENSES, "interoceptive")
ACTIONS = ("foot_leg", "hand_arm", "mouth", "head", "torso")
_SPELLINGS = {
    "visual": "visual vision sight 视觉",
    "auditory": "auditory audition hearing 听觉",
    "gustatory": "gustatory gustation taste 味觉",
    "olfactory": "olfactory olfaction smell 嗅觉",
    "haptic": "haptic tactile touch 触觉",
    "interoceptive": "interoceptive interoception 内部感觉 内感受 内感觉",
    "foot_leg": "foot leg feet legs lowerlimb 腿 脚",
    "hand_arm": "hand arm hands arms upperlimb 手 臂 手臂",
    "mouth": "mouth throat 嘴 口 喉 喉咙",
    "head": "head 头 头部",
    "torso": "torso trunk 躯干",
}
_MEANS = {"m", "mean", "avg", "average", "均值", "平均值"}
_FILLERS = {"action", "strength", "rating", "score", "english", "chinese"}
_OF_PROFILE = {"perceptual", "action", "sensorimotor", "exclusivity"}
_STATISTICS = dict.fromkeys(("sd", "std", "stdev", "stddev", "标准差"), "sd") | {
    "se": "se",
    "sem": "se",
    "n": "n",
    "rat": "n",
}
_STATISTICS |= {name: name for name in ("median", "min", "max")}


def parts_of(name: str) -> list[str]:
    return re.findall(r"标准差|平?均值|(?:(?!标准差|平?均值)[^\W_])+", name.lower())


def statistic_and_stem(name: str) -> tuple[str, str]:
    """`Conc.SD` is the "sd" of "conc", and `ENGLISH_FOOT_ACTION_MEAN` the "mean" of "foot_leg"."""
    parts = parts_of(name)
    statistic = next((_STATISTICS[part] for part in parts if part in _STATISTICS), "mean")
    stem = [part for part in parts if part not in _STATISTICS and part not in _MEANS]
    named = set(stem) - _FILLERS
    modality = (own for own, spellings in _SPELLINGS.items() if named and named <= set(spellings.split()))
    return statistic, next(modality, "_".join(stem))


def modalities_in(names: Iterable[Any]) -> dict[str, str]:
    """The column of each sense and effector, in their usual order. Fewer than five make no profile, and give none."""
    found = {statistic_and_stem(name): name for name in reversed(list(names))}
    columns = {own: found["mean", own] for own in (*PERCEPTUAL, *ACTIONS) if ("mean", own) in found}
    return columns if len(columns) >= len(SENSES) else {}


def is_modality(name: str) -> bool:
    return statistic_and_stem(name)[1] in _SPELLINGS


def companion(names: Iterable[Any], dimension: str, statistic: str) -> str | None:
    """The column with the "sd", "se" or "n" of a dimension. A lone `n` counts for all."""
    found = {statistic_and_stem(name): name for name in names}
    return found.get((statistic, statistic_and_stem(dimension)[1])) or (
        found.get(("n", "")) if statistic == "n" else None
    )


def dimensions_among(names: Sequence[Any]) -> list[str]:
    """All but the SDs, the counts, medians and extremes beside a mean, and the summaries of a profile."""
    kinds = {name: statistic_and_stem(name) for name in names}
    with_means = {stem for statistic, stem in kinds.values() if statistic == "mean"}

    def is_companion(statistic: str, stem: str) -> bool:
        return statistic == "sd" or (statistic, stem) == ("n", "") or (statistic != "mean" and stem in with_means)

    derived = {name for name in names if _OF_PROFILE & set(parts_of(name)) and not is_modality(name)}
    aside = {name for name in names if is_companion(*kinds[name])} | (derived if modalities_in(names) else set())
    return [name for name in names if name not in aside] or list(names)


def find_column(names: Iterable[Any], *wanted: str) -> str | None:
    """The first that is there, whatever its capitals and punctuation; else the one mean that has such a stem."""
    keys: tuple[Callable[[str], object], ...] = (str, lambda name: "".join(parts_of(name)), statistic_and_stem)
    names = list(names)
    for name, key in product(wanted, keys):
        if len(found := [own for own in names if key(own) == key(name)]) == 1 and (key is str or parts_of(name)):
            return found[0]
    return None
