import copy
import gc
from types import SimpleNamespace

import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import PROMPTS

import groundlab as gl
from groundlab.models import model as model_module
from groundlab.store.cache import Cache, ResidualCache

LAYERS = [0, 3, 5]


def assert_equals_plain(model, prompts, layers=LAYERS, tolerance=1e-4):
    recorded = model.record(prompts, layers)
    for layer in layers:
        expected = torch.stack([tiny.plain_residuals(model.hf, ids, layer)[-1] for ids in model.tokenize(prompts)])
        torch.testing.assert_close(recorded[layer], expected.cpu(), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("kind", ["gemma3_text", "gemma3", "gemma", "llama", "mistral", "qwen2", "qwen3", "gpt2"])
def test_recording_equals_an_unbatched_transformers_pass(kind):
    assert_equals_plain(gl.load_model(tiny.hf_model(kind), tokenizer=tiny.tokenizer()), PROMPTS)


@given(st.lists(st.text("ab", min_size=1, max_size=90), min_size=1, max_size=9), st.sampled_from([1, 40, 2048]))
def test_any_tree_of_prefixes_at_any_batch_size_records_the_same(model, prompts, batch_tokens):
    model = copy.copy(model)
    model.batch_tokens = batch_tokens
    assert_equals_plain(model, prompts, [5])


def test_long_prompts_record_the_same(model):
    assert_equals_plain(model, ["shared start " * 30 + ending * 70 for ending in ("one ", "two ", "on ")], [5], 1e-3)


def test_recording_equals_transformer_lens_and_nnsight(model):
    import nnsight
    from transformer_lens.model_bridge.sources import build_bridge_from_module

    recorded = model.record(PROMPTS, LAYERS)
    bridge = build_bridge_from_module(
        copy.deepcopy(model.hf), "Gemma3ForCausalLM", hf_config=copy.deepcopy(model.hf.config)
    )
    traced = nnsight.NNsight(copy.deepcopy(model.hf))
    for row, ids in enumerate(model.tokenize(PROMPTS)):
        _, cache = bridge.run_with_cache(torch.tensor([ids]))
        with traced.trace(torch.tensor([ids])):
            outputs = nnsight.save([traced.model.layers[layer].output for layer in LAYERS])
        for layer, output in zip(LAYERS, outputs, strict=True):
            for theirs in (cache[f"blocks.{layer}.hook_resid_post"], output):
                torch.testing.assert_close(recorded[layer][row], theirs[0, -1], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_never_moves_the_read_position(model, side):
    padded = gl.load_model(model.hf, tokenizer=tiny.tokenizer(padding_side=side))
    prompts = ["Hi", "x" * 29]
    alone = torch.cat([model.record([prompt], [5])[5] for prompt in prompts])
    torch.testing.assert_close(padded.record(prompts, [5])[5], alone, atol=1e-4, rtol=1e-4)


def test_there_is_exactly_one_bos(model):
    for ids in model.tokenize(["plain", model.chat_prompt("chat"), "<bos>literal", "<bos><bos>twice"]):
        assert [place for place, token in enumerate(ids) if token == model.tokenizer.bos_token_id] == [0]


def test_bos_is_not_added_where_the_tokenizer_adds_none(model):
    assert len(gl.load_model(model.hf, tokenizer=tiny.tokenizer(adds_bos=False)).tokenize(["abc"])[0]) == 3


def test_token_residuals_leave_out_bos_and_filler(model):
    (ids,), batches = model.tokenize(["long enough to be filled up " * 10]), []
    model.record_tokens([ids], [3], batches.append)
    torch.testing.assert_close(batches[0][0], tiny.plain_residuals(model.hf, ids, 3)[1:], atol=1e-3, rtol=1e-3)


def test_logits_equal_those_of_transformers(model):
    expected = torch.stack([model.hf(torch.tensor([ids])).logits[0, -1] for ids in model.tokenize(PROMPTS)])
    torch.testing.assert_close(model.logits(PROMPTS), expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(model.logits(PROMPTS, [9, 7]), expected[:, [9, 7]], atol=1e-4, rtol=1e-4)


def test_blocks_past_the_deepest_layer_do_not_run_and_shared_prefixes_run_once(model):
    seen, blocks = [], model.backbone.blocks
    with (
        blocks[0].register_forward_pre_hook(lambda _block, inputs: seen.append(inputs[0].shape[1])),
        blocks[3].register_forward_pre_hook(lambda *_: seen.append("too deep")),
    ):
        model.record(["abcd", "abce", "ab"], [2])
    assert seen == [len("^abcde")]


def test_a_residual_too_large_for_float16_is_recorded_and_stored(tmp_path):
    tiny.save_model(tmp_path, tiny.hf_model())
    model = gl.load_model(tmp_path, dtype="bfloat16")
    store = ResidualCache(Cache(tmp_path), "model")
    with model.steer(SimpleNamespace(layer=1, edit=lambda resid: torch.full_like(resid, 1e5))):
        store.put(5, store.ids(["Ice"]), model.record(["Ice"], [5])[5].numpy())
    assert store.get(5, store.ids(["Ice"])) == pytest.approx(1e5, rel=0.01)


def test_a_non_finite_residual_names_its_layer_and_prompt():
    model = gl.load_model(tiny.hf_model(), tokenizer=tiny.tokenizer())
    model.hf.get_input_embeddings().weight.data[model.tokenize(["Z"])[0][-1]] = torch.nan
    with pytest.raises(gl.GroundlabError, match=r"Layer 3 .*the Zoo'"):
        model.record(["an innocent prompt", "the Zoo", "yet another"], [3, 5])


def test_memory_grows_only_by_the_vectors_kept(model):
    def tensor_bytes():
        gc.collect()
        storages = [item.untyped_storage() for item in gc.get_objects() if type(item) is torch.Tensor]
        return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())

    def held_in_the_last_batch(n_prompts):
        held = []
        prompts = [f"{number:04} is a number in a prompt" for number in range(n_prompts)]
        last = model.tokenize(["~"])[0][-1]

        def measure(_embeddings, inputs):
            held.extend([tensor_bytes()] if (inputs[0] == last).any() else [])

        with model.hf.get_input_embeddings().register_forward_pre_hook(measure):
            model.record([*prompts, "~"], [1])
        return held[-1]

    kept = 1900 * tiny.D_MODEL * 4
    assert held_in_the_last_batch(2000) - held_in_the_last_batch(100) < 2 * kept


def test_batches_shrink_when_memory_runs_out(model, monkeypatch):
    read_slots = model_module.read_slots

    def short_of_memory(backbone, pack, *rest):
        if len(pack.last) > 1:
            raise torch.OutOfMemoryError
        return read_slots(backbone, pack, *rest)

    monkeypatch.setattr(model_module, "read_slots", short_of_memory)
    assert_equals_plain(model, PROMPTS)


@pytest.mark.parametrize(
    ("prompts", "layers", "message"),
    [(["a"], [6], "no layer 6"), (["a"], [-1], "no layer -1"), (["a"], [], "No layers"), ("a", [0], "list of prompts")],
)
def test_mistakes_are_named(model, prompts, layers, message):
    with pytest.raises(gl.GroundlabError, match=message):
        model.record(prompts, layers)


def test_a_prompt_past_the_context_is_refused():
    model = gl.load_model(tiny.hf_model("gpt2", n_positions=16), tokenizer=tiny.tokenizer())
    with pytest.raises(gl.GroundlabError, match="21 tokens"):
        model.record(["x" * 20], [0])


@pytest.mark.data
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_real_models_record_and_generate_as_transformers_does(name):
    model = gl.load_model(name, dtype="float32")
    assert_equals_plain(model, PROMPTS, [3, 11], tolerance=2e-3)
    texts = model.generate(PROMPTS[:3], temperature=0, max_new_tokens=8)
    assert texts == [[tiny.plain_greedy(model, prompt, 8)] for prompt in PROMPTS[:3]]
