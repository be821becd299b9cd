"""Describe features: the stage behind features.json and `Lab.describe`."""

from collections.abc import Mapping, Sequence
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any

import pandas as pd

from groundlab.errors import GroundlabError
from groundlab.features.labelling import label_feature
from groundlab.features.meaning import N_LISTED, describe_on_text, evenly_spaced, nearest_features, neuronpedia_url
from groundlab.lab.inputs import Inputs
from groundlab.lab.recorder import Encoding, Recorder
from groundlab.models.chat import Chat
from groundlab.progress import progress_bar
from groundlab.sae.files import SaeFiles
from groundlab.store.keys import digest

if TYPE_CHECKING:
    from groundlab.sae.sae import Feature

Place = tuple[int, int]  # layer, index
_MAX_CHARACTERS, _MAX_TOKENS = 1000, 128


def example_texts(recorder: Recorder, inputs: Inputs) -> list[str]:
    """From the configured data set, or else from the corpus, or else from the prompts' own text."""
    settings = recorder.config.meaning
    if settings.dataset:
        from groundlab.sae.training import stream_texts

        texts = list(islice(stream_texts(settings.dataset, settings.column, settings.subset), settings.texts))
        if not texts:
            raise GroundlabError(f"{settings.dataset} has no text in {settings.column!r}. Check `meaning.column`.")
    else:
        texts = evenly_spaced(inputs.sentences or inputs.words, settings.texts)
    return list(dict.fromkeys(text[:_MAX_CHARACTERS] for text in texts))


def describe_features(
    recorder: Recorder,
    saes: Mapping[int, SaeFiles],
    inputs: Inputs,
    medians: Mapping[int, Encoding],
    texts: Sequence[str],
    places: Sequence[Place],
    labeller: Chat | None,
) -> list[dict[str, Any]]:
    """Each feature is cached by itself, and all that are new share one pass over the texts."""
    cache, sources = recorder.cache, digest(recorder.identity, texts, inputs.manifest["corpus"])
    keys = {place: (sources, place, saes[place[0]].name, saes[place[0]].revision) for place in places}
    if todo := sorted(place for place, key in keys.items() if cache.get_json("meaning", key) is None):
        model, features, descriptions = recorder.unsteered_model, [], []
        for layer, own in groupby(todo, key=lambda place: place[0]):
            sae = recorder.load_sae(saes[layer], layer)
            for _, index in own:
                features.append(feature := sae.feature(index))
                about = {"layer": layer, "feature": index, "sae": feature.sae, "nearest": nearest_features(sae, index)}
                about["neuronpedia"] = neuronpedia_url(feature.sae, index)
                descriptions.append(about | _on_the_corpus(recorder, inputs, medians, feature))
        tokens = model.tokenize(texts, cut_at=_MAX_TOKENS)
        for place, about, on_text in zip(todo, descriptions, describe_on_text(model, features, tokens), strict=True):
            cache.put_json("meaning", keys[place], about | on_text)

    described = [cache.get_json("meaning", key) | {"label": None} for key in keys.values()]
    if labeller:
        with progress_bar("Labelling features", len(described)) as advance:
            for about in described:
                key = (labeller.key, about["examples"])
                about["label"] = cache.get_json("labels", key) or label_feature(labeller, about["examples"])
                cache.put_json("labels", key, about["label"])
                advance(1)
    return described


def _on_the_corpus(
    recorder: Recorder, inputs: Inputs, medians: Mapping[int, Encoding], feature: "Feature"
) -> dict[str, list]:
    """Where it fires most at the cloze position, over the whole corpus."""
    if inputs.corpus is None:
        return {"top_nouns": [], "top_sentences": []}
    import torch

    def strongest(table: pd.DataFrame) -> list:
        return table[table["activation"] > 0].nlargest(N_LISTED, "activation").to_dict("records")

    resid = torch.from_numpy(recorder.residuals(inputs.cloze_turns, feature.layer))
    nouns = inputs.corpus.drop_duplicates("noun")[["noun", "category"]]
    return {
        "top_nouns": strongest(
            nouns.assign(activation=medians[feature.layer].matrix[:, [feature.index]].toarray()[:, 0])
        ),
        "top_sentences": strongest(inputs.corpus[["noun", "prefix"]].assign(activation=feature.read(resid).numpy())),
    }
