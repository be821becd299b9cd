import threading

import pytest
import tiny
import torch
from tiny import PROMPTS

import groundlab as gl
from groundlab.steering.interventions import measure_push

WEIGHTS = tiny.sae_weights(seed=2)


@pytest.fixture(scope="module")
def resid(model):
    return tiny.plain_residuals(model.hf, model.tokenize(PROMPTS[2:3])[0], 2)


def textbook_clamp(resid, index, value):
    """Encode, set, decode, and add back the error of the first reconstruction."""
    before = resid @ WEIGHTS["w_enc"] + WEIGHTS["b_enc"]
    activations = before * (before > WEIGHTS["threshold"])
    error = resid - (activations @ WEIGHTS["w_dec"] + WEIGHTS["b_dec"])
    activations[..., index] = value
    return activations @ WEIGHTS["w_dec"] + WEIGHTS["b_dec"] + error


def test_a_clamp_keeps_the_error_term(sae, resid):
    index = int(sae.encode(resid[-1]).argmax())
    feature, activation = sae.feature(index, dose_unit=7), sae.encode(resid[-1])[index].item()
    assert activation > 1
    torch.testing.assert_close(gl.Clamp(feature, value=activation).edit(resid[-1]), resid[-1])
    ablated = gl.Clamp(feature, dose=0).edit(resid[-1])
    torch.testing.assert_close(ablated - resid[-1], -activation * WEIGHTS["w_dec"][index])
    torch.testing.assert_close(gl.Clamp(feature, dose=2).edit(resid), textbook_clamp(resid, index, 14))


def test_every_token_but_the_first_is_edited(model, clamp, resid):
    (ids,) = model.tokenize(PROMPTS[2:3])
    with model.steer(clamp):
        steered, recorded = tiny.plain_residuals(model.hf, ids, 2), model.record(PROMPTS[2:3], [2])[2]
    torch.testing.assert_close(steered, torch.cat([resid[:1], textbook_clamp(resid[1:], 5, 30)]))
    torch.testing.assert_close(recorded[0], steered[-1], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["gemma3_text", "gemma3", "gpt2"])
def test_padding_and_the_first_real_token_are_spared_in_plain_calls(kind, clamp):
    model = gl.load_model(tiny.hf_model(kind), tokenizer=tiny.tokenizer())
    batch = tiny.tokenizer(padding_side="left")(["Hi", "A longer one"], padding=True, return_tensors="pt")
    plain = model.hf(**batch, output_hidden_states=True).hidden_states[3]
    with model.steer(clamp):
        steered = model.hf(**batch, output_hidden_states=True).hidden_states[3]
    assert (steered != plain).any(-1).tolist() == [[False] * 11 + [True] * 2, [False] + [True] * 12]


def test_every_decoding_step_is_edited_with_or_without_the_cache(model, clamp):
    def logits(use_cache):
        ids = torch.tensor(model.tokenize(PROMPTS[:1]))
        options = {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
        return torch.cat(model.hf.generate(ids, max_new_tokens=8, use_cache=use_cache, **options).logits)

    plain, ours = logits(True), []
    with model.steer(clamp):
        cached, uncached = logits(True), logits(False)
    with model.hf.lm_head.register_forward_hook(lambda _head, _inputs, output: ours.append(output)):
        model.generate_under([[clamp]], PROMPTS[:1], temperature=0, max_new_tokens=8)
    assert (cached[0] - plain[0]).abs().max() > 0.1
    torch.testing.assert_close(cached, uncached, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(torch.cat(ours), uncached, atol=1e-4, rtol=1e-4)


def test_hooks_go_after_an_exception_and_an_outer_clamp_outlasts_inner_work(model, clamp, sae):
    plain = model.logits(PROMPTS)
    with model.steer(clamp):
        outer = model.logits(PROMPTS)
        with pytest.raises(ZeroDivisionError), model.steer(gl.Clamp(sae.feature(6), value=50)):
            assert not torch.allclose(model.logits(PROMPTS), outer)
            raise ZeroDivisionError
        model.record(PROMPTS, [2])
        assert torch.equal(model.logits(PROMPTS), outer)
    assert not torch.allclose(outer, plain)
    assert torch.equal(model.logits(PROMPTS), plain)
    assert model.hf.config._attn_implementation == "sdpa"


def test_another_threads_call_is_not_steered(model, clamp):
    seen = []
    other = threading.Thread(target=lambda: seen.append(model.logits(PROMPTS)))
    with model.steer(clamp):
        other.start()
        other.join(0.2)
    other.join()
    assert torch.equal(seen[0], model.logits(PROMPTS))


def test_a_random_push_has_the_clamps_norm_at_every_token_and_another_direction(clamp, resid):
    own, first, second = (e.edit(resid) - resid for e in (clamp, gl.RandomPush(clamp, 1), gl.RandomPush(clamp, 2)))
    torch.testing.assert_close(first.norm(dim=-1), own.norm(dim=-1))
    assert max(torch.cosine_similarity(first, other).abs().max() for other in (own, second)) < 0.7
    assert measure_push(clamp, resid)["push_share"] == pytest.approx(
        (own.norm(dim=1) / resid.norm(dim=1)).mean().item(), 1e-5
    )


@pytest.mark.parametrize(
    ("amount", "message"),
    [
        ({}, "either"),
        ({"dose": 1, "value": 1}, "either"),
        ({"dose": 1}, "no dose unit"),
        ({"value": torch.nan}, "finite"),
    ],
)
def test_an_unclear_amount_is_refused(sae, amount, message):
    with pytest.raises(gl.GroundlabError, match=message):
        gl.Clamp(sae.feature(0), **amount)
