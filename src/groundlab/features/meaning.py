"""What a feature means: where it fires, what follows, what it writes, and what it resembles. All plain data."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import rel_entr

if TYPE_CHECKING:
    from groundlab.models.model import Model
    from groundlab.sae.sae import Feature, Sae

N_LISTED = 10
_N_BANDS, _PER_BAND, _N_SILENT, _N_BINS = 5, 6, 15, 20
_N_PEAKS, _N_USUAL_POSITIONS = 30, 100

Example = dict[str, Any]  # tokens, activations, peak


def describe_on_text(model: "Model", features: Sequence["Feature"], texts: Sequence[list[int]]) -> list[dict[str, Any]]:
    """Each feature's density, histogram, examples and tokens, from one pass. First tokens never count."""
    scans = model.scan(texts, [(feature.layer, feature.read) for feature in features], progress="Finding examples")
    rng = np.random.default_rng(0)
    anywhere = [ids[: rng.integers(min(2, len(ids)), len(ids) + 1)] for ids in evenly_spaced(texts, _N_USUAL_POSITIONS)]
    usual, described = _mean_next_probabilities(model, anywhere), []
    for column, feature in enumerate(features):
        by_text = [scan[:, column] for scan in scans]
        values = np.concatenate([activations[1:] for activations in by_text])
        firing = values[values > 0]
        counts, edges = np.histogram(firing, _N_BINS, (0, firing.max(initial=0) or 1))
        promoted, suppressed = _written_tokens(model, feature)
        described.append(
            {
                "n_tokens": len(values),
                "density": len(firing) / max(1, len(values)),
                "histogram": {"counts": counts.tolist(), "edges": edges.tolist()},
                "examples": _examples(model, texts, by_text),
                "next_tokens": _next_tokens(model, texts, by_text, usual),
                "promoted": promoted,
                "suppressed": suppressed,
            }
        )
    return described


def _examples(model: "Model", texts: Sequence[list[int]], by_text: Sequence[np.ndarray]) -> dict[str, list[Example]]:
    """The strongest texts, others from five equal bands of the feature's range, and some on which it is silent."""
    peaks = np.array([activations.max() for activations in by_text])
    order = np.argsort(-peaks, kind="stable")
    firing, silent = order[peaks[order] > 0], order[peaks[order] <= 0]
    top, rest = firing[:N_LISTED], firing[N_LISTED:]
    bands = np.ceil(peaks[rest] / peaks.max() * _N_BANDS)
    ranged = [row for band in range(_N_BANDS, 0, -1) for row in evenly_spaced(rest[bands == band], _PER_BAND)]

    chosen: dict[str, Any] = {"top": top, "range": ranged, "silent": evenly_spaced(silent, _N_SILENT)}
    return {kind: [shown_example(model, texts[row], by_text[row]) for row in rows] for kind, rows in chosen.items()}


def shown_example(model: "Model", tokens: list[int], values: np.ndarray) -> Example:
    activations = values.astype(float).round(3).tolist()
    return {"tokens": model.token_texts(tokens), "activations": activations, "peak": max(activations)}


def evenly_spaced(items: Any, limit: int) -> list:
    return [items[index] for index in np.linspace(0, len(items) - 1, min(limit, len(items))).round().astype(int)]


def _next_tokens(
    model: "Model", texts: Sequence[list[int]], by_text: Sequence[np.ndarray], usual: np.ndarray
) -> list[dict[str, Any]]:
    """The model's mean probability of each next token, at the feature's peak in its strongest texts.

    Tokens are ordered by their part in the divergence from the usual probabilities, or commas would lead every list.
    """
    rows = sorted(range(len(texts)), key=lambda row: -by_text[row].max())[:_N_PEAKS]
    prefixes = [texts[row][: by_text[row].argmax() + 1] for row in rows if by_text[row].max() > 0]
    if not prefixes:
        return []
    here = _mean_next_probabilities(model, prefixes)
    return _top_tokens(model, here, order=rel_entr(here, usual))


def _mean_next_probabilities(model: "Model", prefixes: Sequence[list[int]]) -> np.ndarray:
    return model.logits_after(prefixes).softmax(-1).mean(0).numpy()


def _written_tokens(model: "Model", feature: "Feature") -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    effects = model.direct_logits(feature.direction).numpy()
    return _top_tokens(model, effects, order=effects), _top_tokens(model, effects, order=-effects)


def _top_tokens(model: "Model", values: np.ndarray, order: np.ndarray) -> list[dict[str, Any]]:
    # Rows past the tokenizer's vocabulary are padding that was never trained.
    tokens = np.argsort(-order[: len(model.tokenizer)], kind="stable")[:N_LISTED].tolist()
    return [{"token": model.tokenizer.decode([token]), "value": float(values[token])} for token in tokens]


def nearest_features(sae: "Sae", index: int) -> list[dict[str, float]]:
    rows = sae.module.W_dec
    cosines = rows @ rows[index] / (rows.norm(dim=1) * rows[index].norm()).clamp(min=1e-12)
    cosines[index] = -2
    nearest = cosines.topk(min(N_LISTED, len(rows) - 1))
    return [{"feature": i, "cosine": c} for i, c in zip(nearest.indices.tolist(), nearest.values.tolist(), strict=True)]


def neuronpedia_url(sae_name: str, index: int) -> str | None:
    """Only for the SAEs that SAELens lists as hosted. The address names no L0, so others would show a wrong feature."""
    hosted = re.fullmatch(r"gemma-scope-2-4b-it-res/layer_(9|17|22|29)_width_(16k|65k|262k)_l0_medium", sae_name)
    return hosted and f"https://www.neuronpedia.org/gemma-3-4b-it/{hosted[1]}-gemmascope-2-res-{hosted[2]}/{index}"
