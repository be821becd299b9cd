"""Steered generation for 10 seeds x 6 conditions, and for one prompt, beside transformers, TransformerLens and nnsight.

    python experiments/benchmarks/generation.py [--model NAME] [--dtype float32] [--words 8] [--tokens 24]

The prompt is the paper's. Every answer has the same length, so all rivals sample the same number of tokens.
"""

import argparse
import copy
import resource
from functools import partial

import nnsight
import peers
import torch
from random_weights import paper_clamps
from timing import print_table, time_in_turn
from transformer_lens.model_bridge.sources import build_bridge_from_module

import groundlab as gl
from groundlab.tasks.prompts import load_prompt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--dtype", default="auto")
parser.add_argument("--words", type=int, default=8)
parser.add_argument("--tokens", type=int, default=24)
parser.add_argument("--layer", type=int, help="steer all five there; at 0, conditions can share next to nothing")
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--memory", type=int, metavar="CONDITIONS", help="only run groundlab, on so many conditions")
args = parser.parse_args()

N_SEEDS = 10

torch.set_grad_enabled(False)
model = gl.load_model(args.model, dtype=args.dtype)
hf, tokenizer = model.hf, model.tokenizer
peers.never_stop(model)
task = load_prompt(gl.load_config("gemma-3-4b").steering.prompt)
prompts = [task.about(word).render(model) for word in gl.load_norms("harpaintner").index[: args.words]]
clamps = paper_clamps(model, prompts[0], args.memory or 5, args.layer)
sampled, greedily = (peers.sampling(args.tokens, greedy) for greedy in (False, True))

if args.memory:
    peers.generate_with_groundlab(model, clamps, prompts, N_SEEDS, sampled)
    parser.exit(
        message=f"{args.memory} conditions: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB\n"
    )

bridge = build_bridge_from_module(copy.deepcopy(hf), type(hf).__name__, hf_config=hf.config, tokenizer=tokenizer)
traced = nnsight.TransformersModel(copy.deepcopy(hf), tokenizer=tokenizer, task="text-generation")
plain_hook = partial(peers.generate_with_hook, hf)


def transformer_lens(batch, clamp, settings):
    with bridge.hooks(fwd_hooks=gl.lens_hooks(clamp or (), attention_mask=batch["attention_mask"])):
        return bridge.original_model.generate(**batch, **settings)


def nnsight_trace(batch, clamp, settings):
    with traced.generate(**settings) as tracer:
        with tracer.invoke(**batch):
            for _ in tracer.iter[: args.tokens]:
                gl.edit_trace(traced.model.layers, clamp or (), attention_mask=batch["attention_mask"])
        with tracer.invoke():
            ids = tracer.result.save()
    return ids


def best_batch_size():
    n_rows = len(prompts) * N_SEEDS
    sizes = {min(size, n_rows) for size in ((40, 80, 160) if model.device.type == "cpu" else (256, 512, 1024))}
    return peers.best_generation_size(model, sizes, clamps[0], prompts, N_SEEDS, sampled)


def rivals_on(size, *job):
    ways = {"generate with a hook": plain_hook, "TransformerLens": transformer_lens, "nnsight": nnsight_trace}
    batched = {name: partial(peers.generate_in_batches, model, way, size, *job) for name, way in ways.items()}
    return {"groundlab": partial(peers.generate_with_groundlab, model, *job)} | batched


greedy = time_in_turn(rivals_on(2, [None, *clamps], prompts[:2], 1, greedily), 1)[0]
for name, texts in greedy.items():
    n_equal = sum(a == b for a, b in zip(texts, greedy["generate with a hook"], strict=True))
    print(f"{name}: {n_equal} of {len(texts)} greedy answers equal those of transformers")
    assert n_equal == len(texts) or model.dtype != torch.float32

size = best_batch_size()
print(f"\n{model}, {torch.get_num_threads()} threads, prompts of {len(model.tokenize(prompts)[0])} tokens")
print(f"{len(prompts)} words x {N_SEEDS} seeds x 6 conditions x {args.tokens} tokens; peers in batches of {size}")
print_table(time_in_turn(rivals_on(size, [None, *clamps], prompts, N_SEEDS, sampled), args.repeats)[1])
print(f"\nOne prompt, one clamp, {args.tokens} tokens")
print_table(time_in_turn(rivals_on(1, clamps[:1], prompts[:1], 1, sampled), 3 * args.repeats)[1])
