"""Conversations: order, repeats, length, and erasure. Those that touch storage run on a folder and on Azurite."""

import json
import sqlite3
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import quote

import pytest

from tests.support.model import Turn, call, calls, error, run_program, say
from tests.support.server import eventually
from toolloop import limits


@pytest.fixture
def name():
    """As awkward as real ids get."""
    return f"19:{uuid.uuid4()}@thread.v2;messageid=1/../会話 %20?#"


def path_of(conversation_id):
    return f"/conversations/{quote(conversation_id, safe='')}"


def at_once(count, work):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


def test_a_conversation_continues_with_all_that_was_said_and_looked_up(stored_app, model, name):
    model.script(call("lookup", item="a"), say("First."), say("Second."))
    first = stored_app.ask("One?", conversation_id=name)
    stored_app.restart()
    assert stored_app.ask("Two?", conversation_id=name)["conversation_id"] == name
    last = model.requests[-1]
    assert (last.questions, last.results) == (["One?", "Two?"], [{"value": "a"}]) and "First." in last.text
    turns = stored_app.get(path_of(name)).json()["turns"]
    looked_up = [{"tool": "lookup", "arguments": '{"item": "a"}', "result": '{"value":"a"}'}]
    assert turns[0] == {
        "run_id": first["run_id"],
        "status": "completed",
        "message": "One?",
        "answer": "First.",
        "calls": looked_up,
    }
    assert [turn["answer"] for turn in turns] == ["First.", "Second."]


@pytest.mark.parametrize("named", [False, True])
def test_fifty_racing_requests_with_one_key_make_one_run(stored_app, model, backend, name, named):
    model.script(call("lookup", item="a"), say("Done."))
    fields = {"conversation_id": name if named else "", "headers": {"Idempotency-Key": str(uuid.uuid4())}}
    runs = at_once(50, lambda n: stored_app.ask(wait=60 + n / 10, **fields))
    runs.append(stored_app.ask(**fields))
    assert all(run == runs[0] for run in runs)
    assert (len(model.requests), len(backend.received)) == (2, 1)
    assert stored_app.ask("Something else.", expect=409, **fields)["error"]["code"] == "idempotency_conflict"


def test_twenty_racing_messages_each_see_the_last(stored_app, model, name):
    model.script(otherwise=lambda seen: say(str(len(seen.questions))))
    runs = at_once(
        40, lambda n: stored_app.ask(f"Message {n // 2}", conversation_id=name, idempotency_key=f"{name}{n // 2}")
    )
    assert sorted(int(run["answer"]) for run in runs[::2]) == list(range(1, 21)) and runs[::2] == runs[1::2]
    turns = stored_app.get(path_of(name)).json()["turns"]
    assert model.requests[-1].questions == [turn["message"] for turn in turns] and len(model.requests) == 20


def test_a_cold_worker_takes_a_hundred_runs_at_once(new_app, model):
    app = new_app()
    model.script(
        otherwise=lambda seen: say(seen.results[0]["value"]) if seen.results else call("lookup", item=seen.questions[0])
    )
    assert at_once(100, lambda n: app.ask(str(n))["answer"]) == [str(n) for n in range(100)]


def test_the_queue_has_a_limit_and_cancelling_in_it_keeps_the_order(app, model, name):
    model.script(call("place_order", units=1), otherwise=say("Done."))
    first = app.ask(conversation_id=name, return_on_approval=True)
    queued = [app.begin(str(n), conversation_id=name) for n in range(limits.QUEUED_MESSAGES - 1)]
    assert {run["status"] for run in queued} == {"queued"}
    assert app.ask(conversation_id=name, expect=429)["error"]["code"] == "queue_full"
    for run in queued[:-1]:
        assert app.post(f"/runs/{run['run_id']}/cancel").json()["status"] == "cancelled"
    assert app.post(f"/runs/{queued[-1]['run_id']}/wait", json={"wait": 0.3}).json()["status"] == "queued"
    app.decide(first)
    assert app.finish(queued[-1])["answer"] == "Done." and len(model.requests) == 3


def test_a_cancelled_run_leaves_its_conversation_usable(each_app, model, backend, name):
    release = threading.Event()
    backend.answer = lambda _: release.wait(60) and {"value": "late"}
    model.script(call("lookup", item="a"), say("Hello."))
    run = each_app.begin(conversation_id=name)
    eventually(lambda: backend.received)
    assert each_app.post(f"/runs/{run['run_id']}/cancel").json()["status"] == "cancelled"
    assert each_app.ask(conversation_id=name)["answer"] == "Hello."
    release.set()
    assert model.requests[1].results[0]["error"]["code"] == "outcome_unknown"
    assert each_app.post(f"/runs/{run['run_id']}/resume").status_code == 409
    assert each_app.post(f"/runs/{run['run_id']}/wait").status_code == 422


def test_cancelling_stops_the_loop_and_resuming_goes_on_from_there(stored_app, model, backend):
    throttled = error(429, headers={"Retry-After": "600"})
    model.script(call("lookup", item="a"), throttled, Turn(cut_short="length"), say("Done."))
    run = stored_app.begin()
    path = f"/runs/{run['run_id']}"
    eventually(lambda: len(model.requests) == 2)
    stored_app.post(f"{path}/cancel")
    assert stored_app.post(f"{path}/resume").json()["error"]["code"] == "incomplete"
    assert {response.json()["answer"] for response in at_once(5, lambda _: stored_app.post(f"{path}/resume"))} == {
        "Done."
    }
    assert (len(model.requests), len(backend.received)) == (4, 1)
    assert stored_app.post(f"{path}/cancel").json()["status"] == "completed"
    model.script(say("Next."))
    stored_app.ask("Next?", conversation_id=run["conversation_id"])
    assert model.requests[-1].questions == ["Go.", "Next?"] and "Done." in model.requests[-1].text


def test_a_filtered_message_does_not_poison_its_conversation(each_app, model, name):
    model.script(otherwise=lambda seen: error(400, code="content_filter") if "forbidden" in seen.text else say("Fine."))
    assert [
        each_app.ask(text, conversation_id=name, expect=status)["answer"]
        for text, status in (("a", 200), ("forbidden", 422), ("b", 200))
    ] == ["Fine.", "", "Fine."]


def test_a_conversation_survives_a_change_of_model_and_api(new_app, model):
    app = new_app()
    program = Turn(code="…", calls=[("lookup", {"item": "a"})])
    model.script(program, Turn(program_output="from the program", text="One."))
    app.ask(conversation_id="c")
    for number, change in enumerate(
        [{"OPENAI_MODEL": "other"}, {"TOOLLOOP_API": "chat"}, {"TOOLLOOP_API": "responses"}]
    ):
        app.restart(**change)
        model.script(calls(("lookup", {"item": str(number)}), ("bad name", "{")), say("More."))
        assert app.ask(conversation_id="c")["answer"] == "More."
    assert [result["value"] for result in model.requests[-1].results if "value" in result] == ["a", "0", "1", "2"]
    assert "from the program" in model.requests[-1].text


def test_an_oversized_result_is_cut_for_the_model_and_stored_whole(each_app, model, backend, name):
    backend.answer = lambda _: {"value": '長い"' * 100_000}
    model.script(call("lookup", item="a"), say("Done."))
    each_app.ask(conversation_id=name)
    [shown] = model.requests[1].results
    assert shown["truncated"] and shown["beginning"].startswith('{"value":"長い') and model.requests[1].size < 100_000
    assert json.loads(each_app.get(path_of(name)).json()["turns"][0]["calls"][0]["result"]) == backend.answer(None)


def test_a_transcript_past_its_limit_is_read_in_pages(app, model, backend, name):
    backend.answer = lambda _: {"value": "x" * 7_000_000}
    lookup = ("lookup", {"item": "a"})
    model.script(
        otherwise=lambda seen: (
            say("Done.")
            if seen.is_summary or "role" not in seen.items[-1]
            else calls(*[lookup] * int(seen.questions[-1]))
        )
    )
    for count in "111115":
        app.ask(count, conversation_id=name)
    refusal = app.get(path_of(name))
    assert refusal.status_code == 413 and "limit and cursor" in refusal.json()["error"]["message"]
    cut, cursor = [], "1"
    while cursor:
        page = app.get("/conversations", params={"conversation_id": name, "limit": 100, "cursor": cursor}).json()
        cut += [json.loads(turn["calls"][0]["result"]).get("truncated", False) for turn in page["turns"]]
        cursor = page["next"]
    assert cut == [False] * 5 + [True]


def remembering(seen):
    """Answers, and summarizes, with every fact it can see."""
    return say(
        " ".join(
            sorted(
                {word for word in seen.text.replace("\\n", " ").replace('"', " ").split() if word.startswith("FACT")}
            )
        )
        or "None."
    )


def test_a_long_conversation_is_compacted_before_it_overflows(new_app, api, model):
    app = new_app(TOOLLOOP_API=api, TOOLLOOP_CONTEXT_TOKENS=2000)
    model.script(otherwise=remembering)
    for turn in range(30):
        if turn == 20:
            app.restart()
        answer = app.ask(f"FACT{turn:02} {'filler ' * 100}", conversation_id="c", tools=[])["answer"]
    assert answer.split() == [f"FACT{turn:02}" for turn in range(30)]
    assert max(request.size for request in model.requests) < 8000
    assert 3 <= sum(request.is_summary for request in model.requests) <= 10
    assert len(app.get("/conversations/c").json()["turns"]) == 30


def test_it_is_compacted_again_when_the_server_says_it_overflowed(each_app, model, name):
    too_long = error(400, "Input tokens exceed the configured limit.")
    model.script(otherwise=lambda seen: too_long if seen.size > 6000 else remembering(seen))
    for turn in range(12):
        answer = each_app.ask(f"FACT{turn:02} {'filler ' * 200}", conversation_id=name, tools=[])["answer"]
    assert len(answer.split()) == 12
    assert (
        each_app.ask("FACT99 " + "x" * 7000, conversation_id=name, tools=[], expect=422)["error"]["code"]
        == "context_length_exceeded"
    )
    assert len(each_app.ask("Still there?", conversation_id=name, tools=[])["answer"].split()) == 13


def test_a_summary_adapts_to_the_server_as_a_turn_does(new_app, model):
    app = new_app(TOOLLOOP_CONTEXT_TOKENS=1000)
    model.script(otherwise=remembering)
    app.ask(f"FACT1 {'filler ' * 500}", conversation_id="c", tools=[])
    refusal = error(400, "Unknown parameter: 'prompt_cache_key'.")
    model.script(otherwise=lambda seen: refusal if "prompt_cache_key" in seen.body else remembering(seen))
    assert app.ask("FACT2", conversation_id="c", tools=[])["answer"] == "FACT1 FACT2"
    assert model.requests[1].is_summary


def test_compaction_within_a_run_keeps_its_question_and_never_splits_a_program(new_app, model, backend):
    app = new_app(TOOLLOOP_CONTEXT_TOKENS=1000)
    lookup = [("lookup", {"item": "x" * 300})]
    turns = [
        Turn(code="…", calls=lookup),
        Turn(calls=lookup, by_program=True),
        Turn(program_output="y" * 900, calls=lookup),
    ] * 4 + [say("Done.")]
    model.script(otherwise=lambda seen: say("So far.") if seen.is_summary else turns.pop(0))
    assert app.ask("The question.")["answer"] == "Done."
    assert any(request.is_summary for request in model.requests)
    assert all("The question." in request.questions for request in model.requests if not request.is_summary)


def test_a_message_larger_than_the_context_hides_no_order_from_the_summary(each_app, model, backend):
    def rule(seen):
        if seen.is_summary:
            return remembering(seen)
        if "send_mail({})" not in seen.text and not seen.results:
            return call("send_mail")
        return say("Done.") if len(backend.received) > 1 else call("lookup", item="a")

    model.script(otherwise=rule)
    run = each_app.ask(f"FACT1 {'filler ' * 43_000}FACT2 {'filler ' * 3000}FACT3")
    assert run["answer"] == "Done." and [request.path for request in backend.received] == ["/send_mail", "/lookup"]
    assert any("call: send_mail({})" in request.text for request in model.requests if request.is_summary)
    assert all(f"FACT{number}" in model.requests[-1].questions[0] for number in (1, 2, 3))


@pytest.mark.parametrize("summary", [say("Nothing happened."), Turn(), error(400, code="content_filter")])
def test_what_was_done_outlasts_any_summary(shared_app, model, backend, name, summary):
    app = shared_app(TOOLLOOP_CONTEXT_TOKENS=1000)
    turns = [run_program("await send_mail()"), say("Sent."), *[say("Noted.")] * 4]
    model.script(otherwise=lambda seen: summary if seen.is_summary else turns.pop(0))
    for _ in range(5):
        app.ask("filler " * 300, conversation_id=name, programs="local")
    assert 'send_mail({}) -> {"value":"done"}' in model.requests[-1].questions[0] and not model.requests[-1].results


def instances(app):
    app.kill()
    with closing(sqlite3.connect(app.data / "engine.db")) as database:
        return [row[0] for row in database.execute("SELECT id FROM instances")]


def test_deleting_erases_everything_and_nothing_comes_back(new_app, storage, model, backend, name):
    app = new_app(*storage[0], **storage[1])
    release = threading.Event()
    backend.answer = lambda _: release.wait(60) and {"value": "PRIVATE result"}
    model.script(say("Kept."), say("PRIVATE answer"), call("lookup", item="PRIVATE"), say("Fresh."))
    kept = app.ask()
    fields = {"conversation_id": name, "idempotency_key": name}
    runs = [
        app.ask("PRIVATE question", **fields),
        *(app.begin("PRIVATE", conversation_id=name, callback_url=f"{backend.url}/PRIVATE") for _ in "ab"),
    ]
    eventually(lambda: backend.received)
    assert app.delete(path_of(name)).json() == {"conversation_id": name, "deleted": True}
    assert {app.get(path).status_code for path in (path_of(name), *(f"/runs/{run['run_id']}" for run in runs))} == {404}

    release.set()
    eventually(lambda: app.audit(runs[1]))
    fresh = app.ask("Hello again.", **fields)
    assert "PRIVATE" not in model.requests[-1].text and len(model.requests) == 4
    app.run_timer("tidy_up")
    assert b"Kept." in journal_of(app, storage) and b"PRIVATE" not in journal_of(app, storage)
    assert sorted(instances(app)) == sorted([kept["run_id"], fresh["run_id"]])


def journal_of(app, storage):
    if not storage[1]:
        return b"".join(app.stored().values())
    from azure.storage.blob import ContainerClient

    container = ContainerClient.from_connection_string(storage[1]["AzureWebJobsStorage"], "toolloop")
    return b"".join(
        container.download_blob(name).readall() for name in container.list_blob_names(name_starts_with="hub/")
    )


def test_a_second_worker_sees_answers_and_deletions(new_app, azurite, model, name):
    one, two = (new_app("--azure-storage", AzureWebJobsStorage=azurite) for _ in range(2))
    model.script(otherwise=lambda seen: say(str(len(seen.questions))))
    runs = [worker.ask(conversation_id=name) for worker in (one, two, one, two)]
    assert [run["answer"] for run in runs] == ["1", "2", "3", "4"]
    two.delete(path_of(name))
    assert one.get(f"/runs/{runs[0]['run_id']}").status_code == 404
    assert one.ask(conversation_id=name)["answer"] == "1"


def test_retention_erases_idle_conversations_only_when_set(new_app, model):
    app = new_app()
    model.script(say("Done."), call("place_order", units=1))
    app.ask(conversation_id="idle")
    waiting = app.ask(conversation_id="waiting", return_on_approval=True)
    for days, status in (("", 200), ("1", 200), ("0.000001", 404)):
        app.restart(TOOLLOOP_RETENTION_DAYS=days)
        app.run_timer("expire_conversations")
        assert app.get("/conversations/idle").status_code == status
    assert app.get("/conversations/waiting").status_code == 200 and instances(app) == [waiting["run_id"]]
