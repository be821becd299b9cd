import threading
from collections import Counter

import pytest
import tiny
from endpoint import completion, serve

import groundlab as gl
from groundlab.config.settings import ChatConfig
from groundlab.models.chat import Call, LocalChat, open_chat
from groundlab.store.cache import Cache
from groundlab.tasks.replies import one_choice


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("groundlab.models.api._FIRST_WAIT", 0.001)


def chat_at(url, folder=None, **settings):
    return open_chat(ChatConfig(**{"model": "m", "base_url": url} | settings), folder and Cache(folder))


def calls(*questions):
    return [Call(str(question), 9) for question in questions]


def test_each_kind_of_reply_has_its_reason_and_only_those_that_cost_nothing_are_asked_again(tmp_path):
    cases = {
        "good": (completion("fine"), None, 1),
        "parts": (completion([{"type": "thinking"}, {"type": "text", "text": "fine"}]), None, 1),
        "thought too long": (completion(None, "length"), "cut_off", 1),
        "blank": (completion(" "), "empty", 1),
        "refusal": (completion(None, refusal="No."), "refused", 1),
        "filter": (completion("", "content_filter"), "refused", 1),
        "flagged": ((403, {"error": {"message": "Your input was flagged"}}), "refused", 1),
        "no choices": ((200, {"choices": None}), "server_error", 6),
        "error inside": ((200, {"error": {"code": 502}}), "server_error", 6),
        "broke off": (completion("half", "error"), "server_error", 6),
        "page": ((200, "<html>"), "server_error", 6),
        "list": ((200, "[]"), "server_error", 6),
        "busy": ((503, "", ("Retry-After", "0")), "server_error", 6),
        "too long": ((400, {"error": {"message": "too long"}}), "rejected", 2),
    }
    with serve(lambda question: cases[question][0]) as (url, received):
        first, again = (chat_at(url, tmp_path, retries=2).complete(calls(*cases)) for _ in range(2))
    assert first == again and [reply.failure for reply in first] == [failure for _, failure, _ in cases.values()]
    assert Counter(request.question for request in received) == {name: n for name, (*_, n) in cases.items()}
    assert first[0].text == first[1].text == "fine"


def test_a_passing_fault_is_retried_and_reasoning_or_half_a_line_is_dropped():
    replies = iter([(429, ""), (200, {"choices": None}), completion("<think>hm</think> whole\nhalf a li", "length")])
    with serve(lambda _: next(replies)) as (url, _):
        assert chat_at(url).ask(["q"], 9) == ["whole"]


@pytest.mark.parametrize(
    ("reply", "message", "most_calls"),
    [
        ((401, ""), "refused the key", 4),
        ((402, ""), "no credit", 4),
        ((200, {"error": {"code": 402}}), "no credit", 4),
        ((429, {"error": {"code": "insufficient_quota"}}), "no credit", 4),
        ((404, ""), "not found", 4),
        ((400, {"error": "no such model"}), "keeps failing.*no such model", 24),
        ((500, ""), "keeps failing", 24 * 5),
    ],
)
def test_a_hopeless_run_stops_at_once_and_keeps_what_it_has(tmp_path, reply, message, most_calls):
    with serve(lambda question: "fine" if question == "first" else reply) as (url, received):
        chat = chat_at(url, tmp_path, concurrency=4)
        with pytest.raises(gl.GroundlabError, match=message):
            chat.complete(calls("first")) and chat.complete(calls(*range(500)))
    assert len(received) <= 1 + most_calls and chat.stored(*calls("first")).text == "fine"


def test_an_endpoint_that_is_not_there_is_named():
    with serve(str) as (url, _):
        pass
    with pytest.raises(gl.GroundlabError, match="no connection"):
        chat_at(url).complete(calls("q"))


def test_as_many_calls_are_in_flight_as_were_asked_for():
    all_there = threading.Barrier(32, timeout=20)
    with serve(lambda question: (all_there.wait(), question)[1]) as (url, _):
        replies = chat_at(url, concurrency=32, retries=0).complete(calls(*range(64)))
    assert [reply.text for reply in replies] == list(map(str, range(64)))


def test_a_changed_setting_never_reuses_a_reply(tmp_path):
    call = Call("q", 9)
    with serve(str) as (url, received):
        chat_at(url, tmp_path).complete([call])
        chat_at(url + "/", tmp_path, concurrency=2, retries=1).complete([call, call])
        assert len(received) == 1
        for change in ({"user": "r"}, {"max_tokens": 8}, {"temperature": 1.0}, {"seed": 1}):
            chat_at(url, tmp_path).complete([call._replace(**change)])
        for settings in ({"model": "n"}, {"extra_body": '{"top_k": 3}'}, {"base_url": url + "/other"}):
            chat_at(url, tmp_path, **settings).complete([call])
    assert len(received) == 8 and received[6].body["top_k"] == 3


def test_a_key_goes_only_where_it_is_sent_and_never_into_a_message_or_file(monkeypatch, tmp_path):
    for name in ("OPENAI_API_KEY", "OPENROUTER_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "test-default")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "api-key: test-default\nAuthorization: Bearer test-default")
    monkeypatch.setenv("MY_KEY", "test-mine")
    replies = {"echo": "you sent test-mine", "bad": (400, "bad key test-mine")}
    with serve(replies.get) as (url, received):
        chat_at(url).complete(calls("echo"))
        chat = chat_at(url, tmp_path, api_key_env="MY_KEY")
        chat.complete(calls("echo"))
        with pytest.raises(gl.GroundlabError, match="status 400") as caught:
            chat.complete(calls("bad"))
    assert [request.key for request in received] == ["Bearer none", "Bearer test-mine", "Bearer test-mine"]
    assert "test-default" not in str(received)
    (stored,) = tmp_path.rglob("*.json")
    assert "test-" not in str(caught.value) + stored.read_text()


def test_a_providers_own_variable_serves_its_own_address_alone(monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", "test-router")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    assert chat_at("https://openrouter.ai/api/v1")._secret == "test-router"
    assert {chat_at(url)._secret for url in ("http://openrouter.ai/v1", "https://openrouter.ai.example/v1")} == {None}
    with pytest.raises(gl.GroundlabError, match="OPENAI_API_KEY holds no"):
        chat_at("https://api.openai.com/v1").check()


@pytest.mark.parametrize(
    "setting",
    [
        {"api_key_env": "sk-pasted"},
        {"extra_body": {"api_key": "sk-pasted"}},
        {"base_url": "http://me:sk-pasted@localhost/v1"},
    ],
)
def test_a_key_pasted_into_the_settings_is_refused_unquoted(setting):
    with pytest.raises(gl.GroundlabError, match=r"meaning\.labeller") as caught:
        gl.load_config("demo", {"meaning.labeller": {"model": "m", **setting}})
    assert "pasted" not in str(caught.value)


def test_a_local_model_answers_in_its_chat_markup(tmp_path):
    hf = tiny.make_talkative(tiny.hf_model())
    hf.generation_config.eos_token_id = tiny.tokenizer().convert_tokens_to_ids(",")
    model = gl.load_model(tiny.save_model(tmp_path, hf))
    expected = model.generate([model.chat_prompt(question) for question in tiny.PROMPTS], [3], max_new_tokens=60)
    assert open_chat(ChatConfig(model=str(tmp_path))).ask(tiny.PROMPTS, 60, seed=3) == [t or None for (t,) in expected]


@pytest.mark.parametrize(
    ("answer", "choice"),
    [("**Social**.", "social"), ("non-social", "non-social"), ("social or inner", None), ("winner", None)],
)
def test_an_answer_must_name_one_choice(answer, choice):
    assert one_choice(answer, ["social", "non-social", "inner"]) == choice


def test_a_local_chats_own_sampling_shapes_its_answers_and_their_key(tmp_path, model):
    folder = str(tiny.save_model(tmp_path / "model", model.hf))
    plain, narrow = (LocalChat(folder, "float32", lambda: model, Cache(tmp_path), **own) for own in ({}, {"top_k": 1}))
    sampled, greedy = Call("Hi", 8, temperature=1.0), Call("Hi", 8)
    assert plain.complete([sampled]) != plain.complete([greedy]) == narrow.complete([sampled])
