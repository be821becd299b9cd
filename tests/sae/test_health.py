import pytest
import study
import tiny
import torch
from safetensors.torch import save_file

import groundlab as gl
from groundlab.sae.health import measure_fit


def save_exact_sae(folder, scale=1.0):
    """Each unit's positive and negative parts, and one feature that never fires."""
    both = torch.cat([torch.eye(tiny.D_MODEL), -torch.eye(tiny.D_MODEL), torch.zeros(1, tiny.D_MODEL)])
    zeros = {name: torch.zeros(size) for name, size in {"b_enc": 65, "threshold": 65, "b_dec": 32}.items()}
    folder.mkdir(exist_ok=True)
    save_file({"w_enc": both.T.contiguous(), "w_dec": scale * both, **zeros}, folder / "params.safetensors")
    return folder


def test_the_loss_equals_that_of_transformers_and_counts_a_shared_prefix_once(model):
    def losses(text):
        ids = torch.tensor(model.tokenize([text]))
        return torch.nn.functional.cross_entropy(model.hf(ids).logits[0, 1:-1], ids[0, 2:], reduction="none")

    expected = torch.cat([losses("The bell rings " * 20), losses("The bee")[5:]]).mean().item()
    assert model.loss(["The bee", "The bell rings " * 20]) == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize(("scale", "expected"), [(1, 1), (0, 0)])
def test_an_exact_sae_recovers_all_of_the_loss_and_an_empty_one_none(tmp_path, scale, expected):
    model = gl.load_model(tiny.make_talkative(tiny.hf_model()), tokenizer=tiny.tokenizer())
    sae = gl.load_sae(save_exact_sae(tmp_path, scale), layer=2)
    (fit,) = measure_fit(model, {2: lambda: sae}, [text for (text,) in model.generate(tiny.PROMPTS, max_new_tokens=30)])
    assert [fit["l0"], fit["loss_recovered"]] == pytest.approx([32, expected], abs=1e-4)
    assert fit["explained_variance"] == pytest.approx(1) if scale else fit["explained_variance"] < 0


def test_one_token_with_a_huge_residual_swamps_neither_the_fit_nor_the_examples(sae):
    model = gl.load_model(tiny.hf_model(), tokenizer=tiny.tokenizer())
    (plain,) = measure_fit(model, {2: lambda: sae}, tiny.PROMPTS)
    (ids,) = model.tokenize(["A lemon tastes~"])
    model.hf.get_input_embeddings().weight.data[ids[-1]] *= 1e4
    (with_sink,) = measure_fit(model, {2: lambda: sae}, [*tiny.PROMPTS, "A lemon tastes~"])
    assert with_sink["explained_variance"] == pytest.approx(plain["explained_variance"], 1e-4)
    (norms,) = model.scan([ids], [(2, lambda resid: resid.norm(dim=-1))])
    assert (norms[:, 0] > 0).tolist() == [False, *[True] * 14, False]


def test_a_run_stops_on_a_misfit_before_recording_and_the_check_shows_it(tmp_path):
    config = study.write_study(tmp_path)
    save_exact_sae(tmp_path / "saes/layer_1")
    lab = gl.Lab.from_config(config, tmp_path / "run", {"sae.require_fit": True, "steering.enabled": False})
    with pytest.raises(gl.GroundlabError, match=r"layer_3 does not fit layer 3 .*explains -\d+%"):
        lab.run()
    assert not (tmp_path / "run/cache/residuals").exists()
    health = lab.health()
    assert health["fits"].tolist() == [True, False]
    turns = lab._inputs.cloze_turns + lab._inputs.word_turns
    resid = lab.model.record([turn.render(lab.model) for turn in turns], [1])[1]
    n_alive = (resid > 0).any(0).sum() + (resid < 0).any(0).sum()
    assert health["dead_share"][0] == pytest.approx(1 - n_alive.item() / 65)
