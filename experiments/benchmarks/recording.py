"""Recording four layers on the paper's three prompts, beside the peers and the time of the matrix products alone.

python experiments/benchmarks/recording.py [--model NAME] [--dtype float32] [--words 63]
"""

import argparse
import copy
from functools import partial

import nnsight
import torch
from peers import best_size, read_with_hooks, read_with_lens, record_in_batches
from timing import print_table, time_in_turn
from transformer_lens.model_bridge.sources import build_bridge_from_module

import groundlab as gl
from groundlab.models.packing import pack
from groundlab.tasks.prompts import load_prompt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--dtype", default="auto")
parser.add_argument("--words", type=int, default=63)
parser.add_argument("--repeats", type=int, default=3)
args = parser.parse_args()

torch.set_grad_enabled(False)
model, paper = gl.load_model(args.model, dtype=args.dtype), gl.load_config("gemma-3-4b")
hf, device = model.hf, model.device
layers = [round(layer * model.n_layers / 34) for layer in paper.layers]  # as deep as the paper's four of 34
words = gl.load_norms("troche").index[: args.words]
prompts = [load_prompt(prompt).about(word).render(model) for word in words for prompt in paper.ranking.prompts]
bridge = build_bridge_from_module(copy.deepcopy(hf), type(hf).__name__, hf_config=hf.config)
traced = nnsight.NNsight(copy.deepcopy(hf))


def batched(read, size, sort=True, texts=prompts):
    return record_in_batches(model, read, texts, size, sort)


def pass_per_layer(ids, last):
    return [hf(ids, output_hidden_states=True, use_cache=False).hidden_states[layer + 1][last] for layer in layers]


def lens_pass_per_layer(ids, last):
    names = [f"blocks.{layer}.hook_out" for layer in layers]
    return [bridge.run_with_cache(ids, names_filter=name, use_cache=False)[1][name][last] for name in names]


def hidden_states(ids, last):
    states = hf(ids, output_hidden_states=True, use_cache=False).hidden_states
    return [states[layer + 1][last] for layer in layers]


def nnsight_trace(ids, last):
    with traced.trace(ids, use_cache=False) as tracer:
        read = nnsight.save([traced.model.layers[layer].output for layer in layers])
        tracer.stop()
    return [resid[last] for resid in read]


def matmuls(n_tokens):
    """Only the linear layers down to the deepest recorded one, on that many tokens."""
    linears = [m for m in hf.model.layers[: layers[-1] + 1].modules() if isinstance(m, torch.nn.Linear)]
    size = model.batch_tokens
    inputs = {m.in_features: torch.randn(size, m.in_features, dtype=model.dtype, device=device) for m in linears}

    def work():
        for start in range(0, n_tokens, size):
            for linear in linears:
                output = linear(inputs[linear.in_features][: n_tokens - start])
        output.cpu()

    return work


def best_batch_size(read):
    sizes = (4, 8, 16, 32) if device.type == "cpu" else (32, 128, 512)
    return best_size(lambda size: batched(read, size, texts=prompts[: 3 * sizes[-1]]), sizes, 2)


all_tokens = sum(map(len, model.tokenize(prompts)))
distinct_tokens = len(pack(sorted(model.tokenize(prompts))).tokens)
hooks, transformer_lens = partial(read_with_hooks, hf, layers), partial(read_with_lens, bridge, layers)
tuned = {"tuned plain hooks": hooks, "tuned TransformerLens": transformer_lens, "tuned nnsight": nnsight_trace}
sizes = {name: best_batch_size(read) for name, read in tuned.items()}
rivals = {
    "groundlab": lambda: torch.stack(list(model.record(prompts, layers).values())),
    "a pass per word, prompt and layer in TransformerLens (the authors' way)": lambda: batched(lens_pass_per_layer, 1),
    "a pass per word, prompt and layer in transformers": lambda: batched(pass_per_layer, 1),
    "batched transformers with output_hidden_states": lambda: batched(hidden_states, 32, sort=False),
    **{name: lambda name=name: batched(tuned[name], sizes[name]) for name in tuned},
    "matmul floor, every token": matmuls(all_tokens),
    "matmul floor, shared prefixes once": matmuls(distinct_tokens),
}
results, seconds = time_in_turn(rivals, args.repeats)

tolerance = 1e-4 if model.dtype == torch.float32 else 0.1
for name, result in results.items():
    if result is not None:
        error = ((result - results["groundlab"]).norm(dim=-1) / result.norm(dim=-1)).max()
        assert error < tolerance, f"{name} differs by {error:.2g} of the norm"
print(f"{model}, {torch.get_num_threads()} threads, layers {layers}, batch sizes {sizes}")
print(f"{len(prompts)} prompts, {all_tokens:,} tokens, {distinct_tokens:,} with shared prefixes once")
print_table(seconds)
