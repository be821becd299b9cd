import json

import pytest
import sae_lens
import tiny
import torch
from sae_lens.saes.sae import SAEMetadata

import groundlab as gl
from groundlab.lab.saes import train_on_dataset
from groundlab.sae.files import find_sae

RESID = 3 * torch.randn(200, tiny.D_MODEL, generator=torch.Generator().manual_seed(0)) + 1


def random_saelens(kind, hook="blocks.2.hook_resid_post", metadata=None, **options):
    torch.manual_seed(0)
    about = SAEMetadata(hook_name=hook, **metadata or {})
    config = getattr(sae_lens, f"{kind}SAEConfig")(d_in=tiny.D_MODEL, d_sae=48, metadata=about, **options)
    sae = getattr(sae_lens, f"{kind}SAE")(config).requires_grad_(False)
    for parameter in sae.parameters():
        parameter.add_(torch.rand_like(parameter) * 0.3)
    return sae


def test_gemma_scope_encoding_and_fit_equal_saelens(sae):
    theirs = sae_lens.JumpReLUSAE(sae_lens.JumpReLUSAEConfig(d_in=32, d_sae=64, apply_b_dec_to_input=False))
    theirs.load_state_dict({name.replace("w_", "W_"): w for name, w in tiny.sae_weights(seed=2).items()})
    expected, encoded = theirs.encode(RESID).detach(), sae.encode_sparse(RESID)
    torch.testing.assert_close(torch.from_numpy(encoded.activations.toarray()), expected)
    assert encoded.l0 == pytest.approx((expected != 0).sum().item() / len(RESID))
    unexplained = (theirs(RESID).detach() - RESID).square().mean(0).sum() / RESID.var(0, correction=0).sum()
    assert encoded.explained_variance == pytest.approx(1 - unexplained.item(), abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("Standard", {}),
        ("JumpReLU", {"apply_b_dec_to_input": False}),
        ("JumpReLU", {"apply_b_dec_to_input": True}),
        ("Gated", {}),
        ("TopK", {"k": 9}),
        ("TopK", {"k": 9, "rescale_acts_by_decoder_norm": True}),
    ],
)
def test_encoding_and_clamping_equal_saelens(tmp_path, kind, options):
    theirs = random_saelens(kind, **options)
    theirs.save_model(tmp_path)
    ours, activations = gl.load_sae(tmp_path, device="cpu"), theirs.encode(RESID)
    torch.testing.assert_close(ours.encode(RESID), activations)
    index = int((activations > 0).sum(0).argmax())
    clamped = activations.index_fill(1, torch.tensor(index), 5)
    expected = RESID + theirs.decode(clamped) - theirs.decode(activations)
    torch.testing.assert_close(gl.Clamp(ours.feature(index), value=5).edit(RESID), expected, atol=1e-4, rtol=1e-4)


def test_a_release_trained_on_centred_block_inputs_is_converted_once(monkeypatch):
    centred = {"model_from_pretrained_kwargs": {"center_writing_weights": True}}
    theirs = random_saelens("Standard", "blocks.3.hook_resid_pre", centred)
    fetched = iter([theirs])
    monkeypatch.setattr(sae_lens.SAE, "from_pretrained", lambda *_names, **_options: next(fetched))
    gl.load_sae("some-release", "some-id")
    ours, expected = gl.load_sae("some-release", "some-id", device="cpu"), theirs.encode(RESID - RESID.mean(1, True))
    assert ours.layer == 2
    torch.testing.assert_close(ours.encode(RESID), expected)
    torch.testing.assert_close(ours.feature(3).read(RESID), expected[:, 3])


def test_an_sae_that_rescales_its_input_cannot_be_clamped(tmp_path):
    random_saelens("Standard", normalize_activations="layer_norm").save_model(tmp_path)
    with pytest.raises(gl.GroundlabError, match="normalises"):
        gl.Clamp(gl.load_sae(tmp_path).feature(0), value=1)


def test_gemma_scope_loads_by_name_offline_and_its_releases_stay_apart(hub_cache):
    repo, name = hub_cache("google/gemma-scope-2-4b-it"), "layer_9_width_16k_l0_big"
    tiny.save_gemma_scope(repo / "resid_post" / name, 9, site=None, n_features=10)
    tiny.save_gemma_scope(repo / "resid_post_all" / name, 9, site=None, n_features=20)
    saes = [gl.load_sae(f"gemma-scope-2-4b-it-{family}", name) for family in ("res", "res-all")]
    assert [(sae.layer, sae.n_features, sae.files.revision) for sae in saes] == [(9, 10, "1" * 40), (9, 20, "1" * 40)]


@pytest.mark.parametrize(
    ("folder", "site", "message"),
    [
        ("any", "model.layers.12.output", "layer 12 .*layer 5"),
        ("resid_post/layer_12_width_16k", None, "layer 12 .*layer 5"),
        ("any", "model.layers.5.post_feedforward_layernorm.output", "post_feedforward.*residual stream"),
        ("mlp_out/layer_5_width_16k", None, "mlp_out.*residual stream"),
    ],
)
def test_a_wrong_layer_or_site_is_refused(tmp_path, folder, site, message):
    with pytest.raises(gl.GroundlabError, match=message):
        gl.load_sae(tiny.save_gemma_scope(tmp_path / folder, 0, site), layer=5)


def test_a_wrong_width_or_index_is_refused(sae):
    with pytest.raises(gl.GroundlabError, match=r"width 32.*width 16"):
        gl.Clamp(sae.feature(0), value=1).edit(torch.zeros(2, 16))
    with pytest.raises(gl.GroundlabError, match="0 to 63"):
        sae.feature(64)


def test_a_missing_file_is_named(tmp_path):
    random_saelens("Standard").save_model(tmp_path)
    (tmp_path / "sae_weights.safetensors").unlink()
    with pytest.raises(gl.GroundlabError, match=r"no .*sae_weights\.safetensors"):
        find_sae(tmp_path)


def test_training_on_a_local_file_gives_an_sae_that_fits_unseen_text(tmp_path):
    folder, text = tiny.save_model(tmp_path / "model", tiny.hf_model()), tmp_path / "text.jsonl"
    text.write_text("".join(json.dumps({"body": f"{n * 7919} is {n} times a prime"}) + "\n" for n in range(400)))

    def train(out, steps, column="body"):
        sizes = {"width": 128, "k": 8, "steps": steps, "seed": 0}
        source = {"dataset": str(text), "column": column}
        return train_on_dataset(str(folder), [1], tmp_path / out, source, 20_000, sizes, dtype="float32").iloc[0]

    trained = train("long", 200)
    assert trained["l0"] == pytest.approx(8, abs=0.1)
    assert trained["explained_variance"] > max(0.6, train("short", 1)["explained_variance"] + 0.2)
    assert gl.load_sae(tmp_path / "long/layer_1").layer == 1
    with pytest.raises(gl.GroundlabError, match="never overwritten"):
        train("long", 1)
    with pytest.raises(gl.GroundlabError, match="no column 'text', only body"):
        train("other", 1, "text")
