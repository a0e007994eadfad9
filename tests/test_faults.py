"""Throttling, outages and dead orchestrations: every run ends, in its answer where that is possible."""

import itertools
import sqlite3
import sys
import threading
import time
from contextlib import closing
from email.utils import formatdate

import durabletask.internal.orchestrator_service_pb2 as pb
import psutil
import pytest

from tests.support.model import call, calls, error, say
from tests.support.server import DROP, Http, eventually
from toolloop import backoff


def test_twenty_429s_in_a_row_end_in_the_answer(each_app, model):
    model.script(*[error(429, headers={"retry-after-ms": "20", "Retry-After": "600"})] * 20, say("Done."))
    assert each_app.ask()["answer"] == "Done."
    assert all(after.at - before.at >= 0.02 for before, after in itertools.pairwise(model.requests))


@pytest.mark.parametrize("wait", [lambda: "1", lambda: formatdate(time.time() + 2, usegmt=True)])
def test_retry_after_is_obeyed(app, model, wait):
    model.script(lambda _: error(429, headers={"Retry-After": wait()}), say("Done."))
    app.ask()
    assert model.requests[1].at - model.requests[0].at >= 1


def test_a_thirty_second_outage_ends_in_the_answer(app, model):
    over, faults = time.time() + 30, itertools.cycle([DROP, error(503), error(500)])
    model.script(otherwise=lambda _: next(faults) if time.time() < over else say("Done."))
    assert app.ask()["answer"] == "Done."
    assert 5 < len(model.requests) < 12


def test_retries_are_jittered_and_capped():
    pauses = [backoff.pause(100) for _ in range(50)]
    assert len(set(pauses)) == 50 and all(15 <= pause <= 30 for pause in pauses)


def test_a_model_that_never_answers_fails_the_run_in_the_end(new_app, model):
    app = new_app(TOOLLOOP_RETRY_SECONDS=3, TOOLLOOP_MODEL_TIMEOUT_SECONDS=2)
    model.script(otherwise=lambda _: time.sleep(3) or DROP)
    problem = app.ask(expect=422)["error"]
    # The requests' own time counts towards the limit.
    assert problem["code"] == "model_unavailable" and "TOOLLOOP_RETRY_SECONDS" in problem["message"]
    assert len(model.requests) <= 2


@pytest.mark.parametrize(
    "throttled", [error(429, headers={"Retry-After": "86400"}), error(429, "Please retry after 86400 seconds.")]
)
def test_a_wait_past_the_deadline_is_not_begun(app, model, throttled):
    model.script(throttled)
    problem = app.ask(expect=422)["error"]
    assert problem["code"] == "rate_limited" and "86400 s" in problem["message"]


def test_a_server_that_keeps_saying_at_once_is_asked_ever_less_often(new_app, model):
    model.script(otherwise=error(429, headers={"retry-after-ms": "10"}))
    assert new_app(TOOLLOOP_RETRY_SECONDS=3).ask(expect=422)["error"]["code"] == "rate_limited"
    assert len(model.requests) < 30


def test_each_kind_of_fault_has_its_own_count_of_tries(app, model):
    throttled = error(429, headers={"retry-after-ms": "1"})
    failed = Http(200, {"status": "failed", "error": {"code": "server_error"}}, {"retry-after-ms": "1"})
    model.script(throttled, throttled, failed, say("Done."))
    assert app.ask()["answer"] == "Done."
    model.script(*[throttled] * 3, *[failed] * 3)
    assert app.ask(expect=422)["error"]["code"] == "model_failed" and not model.unused


@pytest.mark.parametrize(
    ("tool", "replies", "codes"),
    [
        ("lookup", [Http(503), DROP, {"value": 1}], []),
        ("lookup", [Http(429, headers={"Retry-After": "0"})] * 3, ["unavailable"]),
        ("lookup", [Http(429, headers={"Retry-After": "86400"})], ["unavailable"]),
        ("lookup", [Http(403)], ["upstream_error"]),
        ("lookup", [Http(200, b" " * 9_000_000)], ["too_large"]),
        ("with_own_client", [Http(503), DROP, {"value": 1}], []),
        ("with_own_client", [Http(403)], ["tool_failed"]),
        ("send_mail", [Http(429, headers={"Retry-After": "0"}), {"value": 1}], []),
        ("send_mail", [Http(500)], ["outcome_unknown"]),
        ("send_mail", [DROP], ["outcome_unknown"]),
        ("send_mail", [{"wrong": 1}], ["outcome_unknown"]),
        ("send_mail", [Http(400)], ["upstream_error"]),
        ("set_flag", [DROP, {"value": 1}], []),
        ("set_flag", [DROP, *[Http(429, headers={"Retry-After": "0"})] * 3], ["outcome_unknown"]),
    ],
)
def test_a_tool_is_retried_only_where_that_is_useful_and_safe(app, model, backend, tool, replies, codes):
    backend.answer = lambda _: replies[len(backend.received) - 1]
    model.script(call(tool, **({"item": "a"} if tool == "lookup" else {})), say("Done."))
    assert [failed["code"] for failed in app.ask()["failed_calls"]] == codes
    assert [request.json["key"] for request in backend.received] == [backend.received[0].json["key"]] * len(replies)


def test_a_tool_that_hangs_times_out(app, model, backend):
    backend.answer = lambda request: {"value": 1} if request.path == "/lookup" else time.sleep(2) or DROP
    # The lookup comes first so that loading the HTTP client does not use up the short timeout.
    model.script(call("lookup", item="a"), call("impatient"), say("Done."))
    assert "0.3 seconds" in app.ask()["failed_calls"][0]["message"] and len(backend.received) == 3


@pytest.mark.parametrize("entries", ["/steps/", "/started/", "/results/", "/ends/"])
def test_a_storage_outage_is_ridden_out_and_repeats_nothing(new_app, model, backend, entries):
    app = new_app(TEST_BREAK=entries)
    (app.folder / "broken").touch()
    model.script(calls(("lookup", {"item": "a"}), ("send_mail", {})), say("Done."))
    run = app.begin()
    eventually(lambda: "Storage is down" in app.log)
    (app.folder / "broken").unlink()
    run = app.finish(run)
    assert (run["answer"], run["failed_calls"], len(backend.received)) == ("Done.", [], 2)


@pytest.mark.parametrize("entries", ["*", "/results/"])
def test_a_result_is_held_through_an_outage_that_outlasts_its_timeout(new_app, model, backend, entries):
    """Also while a second delivery of the call looks on, and could call the outcome unknown."""
    app = new_app(TEST_BREAK=entries, TEST_OVERLAP=1)
    backend.answer = lambda _: (app.folder / "broken").touch() or {"value": "paid"}
    model.script(otherwise=lambda seen: say(str(seen.results)) if seen.results else call("send_mail"))
    run = app.begin()
    eventually(lambda: backend.received)
    time.sleep(6 if entries == "*" else 3)
    (app.folder / "broken").unlink()
    assert app.finish(run)["answer"] == "[{'value': 'paid'}]" and len(backend.received) == 1
    assert "crashed" not in app.log


@pytest.mark.skipif(sys.platform != "linux", reason="it sets another process's limits")
def test_a_run_goes_on_after_the_disk_was_full(new_app, model):
    app = new_app()
    process, unlimited = app.process, psutil.RLIM_INFINITY

    def fill_disk(_):
        process.rlimit(psutil.RLIMIT_FSIZE, (0, unlimited))
        threading.Timer(3, process.rlimit, (psutil.RLIMIT_FSIZE, (unlimited, unlimited))).start()
        return error(429, headers={"retry-after-ms": "1"})

    model.script(fill_disk, call("lookup", item="a"), say("Done."))
    assert app.ask()["answer"] == "Done."


def tamper(app, statement, *values):
    app.kill()
    with closing(sqlite3.connect(app.data / "engine.db", autocommit=True)) as database:
        database.execute(statement, values)
    app.start()


def test_a_dead_orchestration_reads_as_failed_and_frees_its_conversation(new_app, model, backend):
    app = new_app()
    model.script(call("place_order", units=1), call("place_order", units=2), say("Next."), say("Resumed."))
    ahead = app.ask(conversation_id="c", return_on_approval=True)
    alone = app.ask(return_on_approval=True)
    behind = app.begin(conversation_id="c")
    tamper(app, "UPDATE instances SET status = ? WHERE id != ?", pb.ORCHESTRATION_STATUS_FAILED, behind["run_id"])
    assert app.finish(behind)["answer"] == "Next."
    assert app.get(f"/runs/{ahead['run_id']}").json()["error"]["code"] == "orchestration_failed"
    assert app.decide(alone).status_code == 409
    assert app.post(f"/runs/{alone['run_id']}/resume").json()["approvals"] == alone["approvals"]
    app.decide(alone)
    assert app.finish(alone)["answer"] == "Resumed." and len(backend.received) == 1


def test_the_callback_of_a_dead_orchestration_is_still_delivered(new_app, model, backend):
    app = new_app()
    model.script(error(429, headers={"Retry-After": "600"}))
    app.begin(callback_url=f"{backend.url}/hook")
    eventually(lambda: model.requests)
    tamper(app, "UPDATE instances SET status = ?", pb.ORCHESTRATION_STATUS_TERMINATED)
    app.run_timer("tidy_up")
    assert eventually(lambda: backend.received)[0].json["error"]["code"] == "orchestration_failed"


def test_a_lost_orchestration_is_started_again_over_the_journal(new_app, model, backend):
    app = new_app()
    model.script(call("lookup", item="a"), call("place_order", units=1), say("Done."))
    run = app.ask(return_on_approval=True)
    tamper(app, "DELETE FROM instances")
    app.decide(run)
    assert app.finish(run)["answer"] == "Done." and len(backend.received) == 2
