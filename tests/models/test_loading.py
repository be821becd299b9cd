import json
import re

import httpx2
import pytest
import tiny
import torch
import transformers
from huggingface_hub.errors import GatedRepoError
from safetensors.torch import load_file, save_file
from tiny import PROMPTS

import groundlab as gl


def edit_weights(folder, edit):
    save_file(edit(load_file(folder / "model.safetensors")), folder / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model."])
def test_a_multimodal_checkpoint_loads_its_text_model_in_either_layout(tmp_path, prefix, clamp):
    hf = tiny.hf_model("gemma3")
    hf.generation_config.eos_token_id = [1, 4]
    tiny.save_model(tmp_path, hf)
    nested = r"^(language_model\.model|model\.language_model)\."
    edit_weights(tmp_path, lambda weights: {re.sub(nested, prefix, key): w for key, w in weights.items()})
    loaded, whole = (
        gl.load_model(tmp_path, dtype="float32", device="cpu"),
        gl.load_model(hf, tokenizer=tiny.tokenizer()),
    )
    assert not any("vision" in name for name, _ in loaded.hf.named_parameters())
    assert loaded.hf.generation_config.eos_token_id == [1, 4]
    with loaded.steer(clamp), whole.steer(clamp):
        expected = hf(torch.tensor(loaded.tokenize(PROMPTS[:1]))).logits[:, -1]
        torch.testing.assert_close(loaded.logits(PROMPTS[:1]), expected, atol=1e-4, rtol=1e-4)


def test_an_unknown_layout_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "mamba"}))
    with pytest.raises(gl.GroundlabError, match=r"'mamba' model.*llama"):
        gl.load_model(tmp_path)


@pytest.mark.parametrize("replacement", [{}, {"model.layers.1.mlp.up_proj.weight": torch.zeros(2, 2)}])
def test_a_missing_or_misshapen_weight_is_named(tmp_path, replacement):
    tiny.save_model(tmp_path, tiny.hf_model())
    edit_weights(tmp_path, lambda weights: {k: w for k, w in weights.items() if "1.mlp.up" not in k} | replacement)
    with pytest.raises(gl.GroundlabError, match=r"layers\.1\.mlp\.up_proj"):
        gl.load_model(tmp_path)


@pytest.mark.parametrize(
    "name", ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "generation_config.json"]
)
def test_a_missing_file_is_named(tmp_path, name):
    (tiny.save_model(tmp_path, tiny.hf_model("gemma3")) / name).unlink()
    with pytest.raises(gl.GroundlabError, match=re.escape(name)):
        gl.load_model(tmp_path)


def test_a_truncated_file_is_refused(tmp_path):
    weights = tiny.save_model(tmp_path, tiny.hf_model()) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(gl.GroundlabError, match="damaged"):
        gl.load_model(tmp_path)


def test_a_gated_model_says_how_to_get_access(hub_cache, monkeypatch):
    def gated(*_args, **_options):
        raise GatedRepoError("401", response=httpx2.Response(401, request=httpx2.Request("GET", "http://localhost")))

    monkeypatch.setattr("huggingface_hub.hf_hub_download", gated)
    with pytest.raises(gl.GroundlabError, match=r"gated.*licence.*HF_TOKEN"):
        gl.load_model("google/gemma-3-4b-it")


def test_offline_a_cached_model_loads_and_another_is_named(hub_cache):
    tiny.save_model(hub_cache("some/model"), tiny.hf_model())
    assert gl.load_model("some/model").n_layers == tiny.N_LAYERS
    with pytest.raises(gl.GroundlabError, match=r"config\.json of other/model is not cached"):
        gl.load_model("other/model")


def test_float16_is_refused(tmp_path):
    with pytest.raises(gl.GroundlabError, match=r"float16.*overflow"):
        gl.load_model(tmp_path, dtype="float16")
    with pytest.raises(gl.GroundlabError, match=r"float16.*overflow"):
        gl.load_model(tiny.hf_model().half(), tokenizer=tiny.tokenizer())


def assert_agrees(other, model, clamp):
    with other.steer(clamp), model.steer(clamp):
        torch.testing.assert_close(other.record(PROMPTS, [1, 5]), model.record(PROMPTS, [1, 5]), atol=1e-3, rtol=1e-3)
    ours, expected = (m.generate_under([[], [clamp]], PROMPTS, range(3), max_new_tokens=10) for m in (other, model))
    assert ours == expected


def split(tmp_path, first, second):
    places = {f"model.layers.{layer}": first if layer < 2 else second for layer in range(tiny.N_LAYERS)}
    places |= {"model.embed_tokens": first, "model.rotary_emb": first, "model.norm": second, "lm_head": second}
    folder = tiny.save_model(tmp_path / "model", tiny.hf_model())
    hf = transformers.AutoModelForCausalLM.from_pretrained(folder, device_map=places, offload_folder=tmp_path / "off")
    return gl.load_model(hf)


@pytest.mark.parametrize("places", [("cpu", "disk"), ("disk", "cpu")])
def test_a_model_that_accelerate_has_split_agrees_with_a_whole_one(tmp_path, places, model, clamp):
    assert_agrees(split(tmp_path, *places), model, clamp)


def test_a_clamp_follows_the_residuals_to_their_device(clamp):
    for edit in (clamp, gl.RandomPush(clamp, 0)):
        assert edit.edit(torch.empty(3, tiny.D_MODEL, device="meta")).device.type == "meta"


@pytest.mark.gpu
def test_cuda_is_the_default_and_agrees_with_the_cpu(tmp_path, model, clamp):
    on_gpu = gl.load_model(tiny.save_model(tmp_path, tiny.hf_model()), dtype="float32")
    assert on_gpu.device.type == "cuda"
    assert_agrees(on_gpu, model, clamp)


@pytest.mark.gpu
def test_a_model_split_from_a_gpu_agrees_with_the_cpu(tmp_path, model, clamp):
    assert_agrees(split(tmp_path, 0, 1 if torch.cuda.device_count() > 1 else "cpu"), model, clamp)
