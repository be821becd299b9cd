"""The main job in the paper's proportions, beside the fastest peer for each stage.

    python experiments/benchmarks/whole_job.py [--model NAME] [--dtype float32] [--share 0.03]

The SAEs are random, and all answers have one length. Both sides of a stage get the same input, and write no file.
"""

import argparse
import copy
import statistics
from functools import partial

import numpy as np
import peers
import torch
from random_weights import paper_clamps, random_sae, sparse_threshold
from timing import time_in_turn
from transformer_lens.model_bridge.sources import build_bridge_from_module

import groundlab as gl
from groundlab.features.candidates import firing_under_every_prompt
from groundlab.features.corpus import load_corpus
from groundlab.features.meaning import evenly_spaced
from groundlab.features.ranking import rank_features
from groundlab.store.activations import Activations
from groundlab.tasks.prompts import load_prompt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--dtype", default="auto")
parser.add_argument("--share", type=float, default=0.03, help="of the paper's sentences, words and cues")
parser.add_argument("--repeats", type=int, default=3)
args = parser.parse_args()

torch.set_grad_enabled(False)
model, paper = gl.load_model(args.model, dtype=args.dtype), gl.load_config("gemma-3-4b")
peers.never_stop(model)
layers, on_cpu = [round(layer * model.n_layers / 34) for layer in paper.layers], model.device.type == "cpu"
medians = {}


def some(items, n_in_the_paper):
    return evenly_spaced(list(items), round(args.share * n_in_the_paper))


def stage(name, ours, theirs):
    """Both sides' results. `theirs` maps names to peers, and the fastest counts."""
    results, seconds = time_in_turn({"groundlab": ours} | theirs, args.repeats)
    peer = min(theirs, key=lambda own: statistics.median(seconds[own]))
    medians[name] = (statistics.median(seconds["groundlab"]), statistics.median(seconds[peer]), peer)
    return results["groundlab"], results[peer]


def record(prompts):
    bridge = build_bridge_from_module(copy.deepcopy(model.hf), type(model.hf).__name__, hf_config=model.hf.config)
    readers = {
        "tuned plain hooks": partial(peers.read_with_hooks, model.hf, layers),
        "tuned TransformerLens": partial(peers.read_with_lens, bridge, layers),
    }
    batched = {name: partial(peers.record_in_batches, model, read, prompts) for name, read in readers.items()}
    sizes = (8, 16, 32) if on_cpu else (32, 128, 512)
    tuned = {name: partial(work, peers.best_size(work, sizes, 1)) for name, work in batched.items()}
    ours, theirs = stage("recording", lambda: torch.stack(list(model.record(prompts, layers).values())), tuned)
    assert ((ours - theirs).norm(dim=-1) / theirs.norm(dim=-1)).max() < (1e-4 if model.dtype == torch.float32 else 0.1)
    return ours


def encode(recorded):
    pairs = [(random_sae(model, layer, 16_384), resid) for layer, resid in zip(layers, recorded, strict=True)]
    for sae, resid in pairs:
        sae.module.threshold.fill_(sparse_threshold(sae, resid))
    plain = {"plain torch": lambda: [peers.encode_plainly(*pair) for pair in pairs]}
    ours, theirs = stage("encoding", lambda: [sae.encode_sparse(resid).activations for sae, resid in pairs], plain)
    for own, other in zip(ours, theirs, strict=True):
        assert abs(own - other).sum() < 1e-3 * other.sum()
    return ours


def rank(activations, ratings):
    candidates = firing_under_every_prompt(activations)

    def with_numpy():
        columns = [activations.layers[layer][:, own["feature"]].toarray() for layer, own in candidates.groupby("layer")]
        x, y = np.hstack(columns).reshape(activations.n_prompts, len(ratings), -1), ratings.to_numpy()
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        r = (x.mean(0).T @ ((y - y.mean(0)) / y.std(0))) / len(y)
        return np.take_along_axis(r, np.argsort(-r, axis=0), 0).T.ravel()

    ours, theirs = stage("ranking", lambda: rank_features(activations, ratings, candidates), {"NumPy": with_numpy})
    np.testing.assert_allclose(ours["r"], theirs, atol=1e-4)


def steer(prompts):
    conditions, settings = [None, *paper_clamps(model, prompts[0])], peers.sampling(24, greedy=False)
    plain = partial(peers.generate_in_batches, model, partial(peers.generate_with_hook, model.hf))
    sizes = (30, 45, 90) if on_cpu else (240, 480, 960)
    size = peers.best_generation_size(model, sizes, conditions[1], prompts[:96], 10, settings)
    job = (conditions, prompts, 10, settings)
    theirs = {"`generate` with a hook": partial(plain, size, *job)}
    stage("steering", partial(peers.generate_with_groundlab, model, *job), theirs)


troche = gl.load_norms("troche")
words, cloze = some(troche.index, 751), some(load_corpus()["prefix"], 4260)
about_words = [load_prompt(prompt).about(word).render(model) for prompt in paper.ranking.prompts for word in words]
cues = some(gl.load_norms("harpaintner").index, 293)
encoded = encode(record(cloze + about_words))
rank(
    Activations(words, {layer: own[len(cloze) :] for layer, own in zip(layers, encoded, strict=True)}),
    troche.loc[words],
)
steer([load_prompt(paper.steering.prompt).about(cue).render(model) for cue in cues])

medians["all"] = (*np.sum([own[:2] for own in medians.values()], axis=0), "")
print(f"{model}: {len(cloze)} sentences, {len(words)} words and {len(cues)} cues\n")
print("| Stage | groundlab, seconds | Fastest peer | Its seconds | Ratio |\n|---|---|---|---|---|")
for name, (ours, theirs, peer) in medians.items():
    print(f"| {name} | {ours:.3g} | {peer} | {theirs:.3g} | {theirs / ours:.2f} |")
