"""The web console in headless Chromium, against the real app."""

import json
import re
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import program_on_path
from tests.support.agents import by_agent, write_agents
from tests.support.model import Turn, call, calls, error, run_program, say

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
MARKUP = '<img src="/x" onerror="window.ran=1"><script>window.ran=1</script><a href="javascript:window.ran=1">x</a>'
KEY = "host+key=="


@pytest.fixture(scope="module")
def browser():
    # Playwright holds this thread's event loop until it stops, which would break other modules' asyncio.run.
    chromium = program_on_path("chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


class Console:
    def __init__(self, page):
        self.page, self.find, self.requests, self.faults, self.origin = page, page.locator, [], [], None
        self.message = page.get_by_label("Message", exact=True)
        page.on("request", lambda request: self.requests.append(request))
        page.on("pageerror", lambda fault: self.faults.append(fault.message))
        page.on("console", lambda line: "Content Security Policy" in line.text and self.faults.append(line.text))

    def open(self, app, query=""):
        self.origin = app.url
        self.page.goto(f"{app.url}/api/console{query}")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def send(self, message="Go."):
        expect(self.button("Send")).to_be_enabled()
        self.message.fill(message)
        self.message.press("Enter")

    def reaches(self, *statuses):
        expect(self.find(".status")).to_have_text(list(statuses))

    def sent(self, path):
        return [request for request in self.requests if path in request.url]


@pytest.fixture
def tab(browser):
    """Every test also shows that the page throws nothing and stays on the app's origin."""
    with browser.new_context() as context:
        console = Console(context.new_page())
        yield console
    assert console.faults == []
    assert [one.url for one in console.requests if not one.url.startswith(f"{console.origin}/api/")] == []


@pytest.fixture
def app(shared_app):
    return shared_app(TOOLLOOP_PROGRAMS="local")


@pytest.fixture
def console(tab, app):
    tab.open(app)
    return tab


@pytest.fixture
def release(backend):
    """The backend holds its answers until this is called."""
    released = threading.Event()
    backend.answer = lambda request: released.wait(60) and {"value": request.json.get("item", "done")}
    yield released.set
    released.set()


def test_the_empty_page_offers_tools_and_examples(console, app, model):
    expect(console.find("#tools dt")).to_have_text([tool["name"] for tool in app.get("/tools").json()["tools"]])
    expect(console.find("dt:text-is('place_order') + dd")).to_have_text("Order units.Needs approval")
    model.script(say("11 spare."))
    console.button("Compare inventory with demand for sku_123.").click()
    expect(console.find(".answer")).to_have_text("11 spare.")
    expect(console.find("#welcome")).to_be_hidden()
    assert model.requests[0].questions == ["Compare inventory with demand for sku_123."]


def test_the_timeline_grows_while_the_run_goes_on(console, model, release):
    code = 'stock = await get_inventory(sku="sku_123")\nawait lookup(item="slow")'
    model.script(run_program(code), call("get_demand", sku="sku_999"), say("Done."))
    console.send()
    expect(console.find(".in-program .name")).to_have_text(["get_inventory"])
    expect(console.find(".program pre")).to_have_text(code)
    console.reaches("Running")
    first = console.find(".tool").element_handle()
    first.click()
    release()
    console.reaches("Completed")
    kinds = ["Model", "Program", "Tool", "Tool", "Output", "Model", "Tool", "Model"]
    expect(console.find(".kind")).to_have_text(kinds)
    assert first.evaluate("row => row.isConnected && row.open")
    arguments, result = map(json.loads, console.find(".tool[open] pre").all_inner_texts())
    assert (arguments, result) == ({"sku": "sku_123"}, {"sku": "sku_123", "available_units": 42})
    assert all(text.endswith("s") for text in console.find(".tool .figures").all_inner_texts())
    expect(console.find(".model .figures").first).to_contain_text("110 tokens")
    expect(console.find(".failed .preview")).to_contain_text("unknown_sku")
    expect(console.find(".failures li")).to_contain_text(["sku_999"])
    usage = "3 model requests · 3 tool calls · 300 tokens in (120 cached) · 30 tokens out"
    expect(console.find(".usage")).to_have_text(usage)
    expect(console.find("[aria-live]")).to_have_text("Completed. Done.")


def test_a_long_wave_is_folded_and_read_page_by_page(console, model):
    skus = [f"sku_{n % 200 + 1:03}" for n in range(519)] + ["sku_999"]
    model.script(calls(*[("get_demand", {"sku": sku}) for sku in skus]), say("Done."))
    console.send()
    console.reaches("Completed")
    expect(console.find(".step")).to_have_count(522)
    expect(console.find(".tool:visible")).to_have_count(5)
    expect(console.find(".answer")).to_be_in_viewport()
    console.page.reload()
    console.page.get_by_text("Timeline").click()
    console.page.get_by_text("515 more calls, 1 failed").click()
    expect(console.find(".failed")).to_be_visible()
    assert [re.search(r"sku_\d+", text)[0] for text in console.find(".tool .preview").all_text_contents()] == skus
    assert console.sent("after=500&wait=20")


def test_a_conversation_is_kept_until_a_new_one_is_started(console, model, release):
    model.script(say("One."), call("lookup", item="slow"), say("Two."), say("Three."))
    console.send("First")
    console.reaches("Completed")
    console.send("Second")
    expect(console.find(".model")).to_have_count(2)
    console.page.reload()
    console.reaches("Completed", "Running")
    expect(console.find(".question")).to_have_text(["First", "Second"])
    expect(console.button("Send")).to_be_disabled()
    release()
    expect(console.find(".answer")).to_have_text(["One.", "Two."])
    console.button("New conversation").click()
    expect(console.find("#welcome")).to_be_visible()
    console.send("Third")
    expect(console.find(".answer")).to_have_text(["Three."])
    assert [seen.questions for seen in model.requests[2:]] == [["First", "Second"], ["Third"]]


def test_an_erased_conversation_leaves_the_empty_page(console, app, model):
    model.script(say("One."))
    console.send()
    console.reaches("Completed")
    assert app.delete(f"/conversations/{console.sent('detached-runs')[0].post_data_json['conversation_id']}").is_success
    console.page.reload()
    expect(console.find("#welcome")).to_be_visible()
    expect(console.page.get_by_role("alert")).to_be_empty()


def test_calls_are_approved_and_denied_with_a_comment(console, model, backend):
    # More digits than a JavaScript number holds.
    units = 2**53 + 1
    model.script(calls(("place_order", {"units": units}), ("refund", {"amount": 500})), say("Done."))
    console.send()
    order, refund = (console.page.get_by_role("group", name=f"Run {name}?") for name in ("place_order", "refund"))
    expect(order.locator("pre")).to_have_text(f'{{"units":{units}}}')
    refund.get_by_role("button", name="Approve").click()
    expect(console.page.get_by_role("alert")).to_contain_text("needs the app role Manager")
    assert backend.received == []

    console.button("New conversation").click()
    model.script(calls(("place_order", {"units": 1}), ("place_order", {"units": 2})), say("Done."))
    console.send()
    console.reaches("Waiting for approval")
    one, two = (order.filter(has_text=f'{{"units":{n}}}') for n in (1, 2))
    two.get_by_label("Comment").fill("多すぎます")
    one.get_by_role("button", name="Approve").click()
    expect(console.find(".tool")).to_have_count(1)
    two.get_by_role("button", name="Deny").click()
    console.reaches("Completed")
    expect(order).to_have_count(0)
    assert [request.json["units"] for request in backend.received] == [1]
    assert "多すぎます" in model.requests[-1].results[1]["error"]["message"]


def test_a_run_that_awaits_its_callers_tool_is_followed_quietly(console, app, model):
    def with_a_tool(route):
        route.continue_(post_data=route.request.post_data_json | {"client_tools": [{"name": "ping"}]})

    model.script(call("ping"), say("Done."))
    console.page.route("**/detached-runs", with_a_tool)
    console.send()
    console.reaches("Waiting for input")
    console.page.reload()
    console.reaches("Waiting for input")
    expect(console.button("Cancel")).to_be_visible()
    expect(console.button("Send")).to_be_disabled()
    polls = len(console.sent("/steps"))
    console.page.wait_for_timeout(1000)
    assert len(console.sent("/steps")) <= polls + 1
    run_id = re.search("/runs/([^/]+)/steps", console.sent("/steps")[0].url)[1]
    app.post(f"/runs/{run_id}/calls/0-0", json={"result": "pong"})
    expect(console.find(".answer")).to_have_text("Done.")


def test_an_agent_is_picked_and_its_sub_agents_call_is_approved(tab, new_app, model, backend, tmp_path):
    files = {"boss": f"name: {json.dumps(MARKUP)}\nsubagents: [{{agent: clerk}}]", "clerk": "name: Clerk"}
    app = new_app(TOOLLOOP_AGENTS=write_agents(tmp_path, **files, broken="max_rounds: many"))
    boss, clerk = [call("delegate_clerk", task="Order."), say("Done.")], [call("place_order", units=1)]
    model.script(otherwise=by_agent(boss=boss, clerk=clerk))
    tab.page.set_viewport_size({"width": 360, "height": 640})
    tab.open(app)
    picker = tab.page.get_by_label("Agent")
    expect(picker.locator("option")).to_have_text(["Default", MARKUP, "Clerk"])
    expect(tab.find("#problems")).to_contain_text("broken.agent.md")
    assert tab.page.evaluate("document.body.scrollWidth - document.body.clientWidth") == 0
    picker.select_option("boss")
    tab.page.reload()
    expect(picker).to_have_value("boss")
    tab.send()
    tab.button("Approve").click()
    expect(tab.find(".answer")).to_have_text("Done.")
    assert [request.url.rpartition("/")[2] for request in tab.sent("/approvals/")] == ["0-0.0-0"]
    assert len(backend.received) == 1 and tab.page.evaluate("window.ran") is None


def test_a_run_is_cancelled_and_resumed(console, model):
    model.script(call("lookup", item="a"), call("place_order", units=1), say("Done."))
    console.send()
    console.reaches("Waiting for approval")
    console.button("Cancel").click()
    console.reaches("Cancelled")
    expect(console.button("Approve")).to_have_count(0)
    console.button("Resume").click()
    console.button("Approve").click()
    console.reaches("Completed")
    expect(console.find(".name")).to_have_text(["fake-1", "lookup", "fake-1", "place_order", "fake-1"])


def test_a_failed_run_shows_its_message_and_is_resumed_after_a_reload(console, model):
    model.script(call("lookup", item="a"), error(400, "Something is off."), say("Done."), Turn(refusal="No."))
    console.send()
    expect(console.find(".turn .error")).to_contain_text("Something is off.")
    console.page.reload()
    expect(console.find(".turn .error")).to_contain_text("model_rejected")
    console.button("Resume").click()
    expect(console.find(".answer")).to_have_text("Done.")
    expect(console.find(".turn .error")).to_be_hidden()
    expect(console.find(".kind")).to_have_text(["Model", "Tool", "Model"])
    console.send()
    console.reaches("Completed", "Refused")
    expect(console.find(".answer").last).to_have_text("No.")


def test_a_refused_request_shows_why_and_gives_the_message_back(console):
    def too_large(route):
        route.continue_(post_data=route.request.post_data_json | {"conversation_id": "x" * 2000})

    console.page.route("**/detached-runs", too_large)
    console.send("Keep me.")
    expect(console.page.get_by_role("alert")).to_contain_text("conversation_id")
    expect(console.message).to_have_value("Keep me.")
    expect(console.button("Send")).to_be_enabled()


def test_a_lost_reply_does_not_ask_twice(console, model):
    model.script(say("Once."))
    console.page.route("**/detached-runs", lambda route: route.fetch() and route.abort(), times=1)
    console.page.route("**/steps?*", lambda route: route.fulfill(status=502, body="Bad gateway"), times=1)
    console.send()
    expect(console.find(".model")).to_have_count(1)
    expect(console.find(".answer")).to_have_text("Once.")
    first, second = (request.post_data_json for request in console.sent("detached-runs"))
    assert first == second and first["idempotency_key"] and len(model.requests) == 1


def test_a_restart_of_the_app_is_ridden_out(tab, new_app, model):
    app = new_app()
    model.script(call("place_order", units=1), say("Done."))
    tab.open(app)
    tab.send()
    tab.reaches("Waiting for approval")
    app.kill()
    expect(tab.find("#connection")).to_contain_text("cannot be reached")
    app.start()
    expect(tab.find("#connection")).to_be_empty()
    assert any("&wait=" not in request.url for request in tab.sent("/steps"))
    tab.button("Approve").click()
    tab.reaches("Completed")
    expect(tab.find(".kind")).to_have_text(["Model", "Tool", "Model"])


def test_the_key_is_asked_for_and_travels_only_in_its_header(tab, shared_app, model):
    model.script(say("Done."))
    tab.open(shared_app("--key", KEY))
    field = tab.page.get_by_label("Host key")
    for wrong in ("wrong", "鍵"):
        expect(field).to_be_focused()
        field.fill(wrong)
        field.press("Enter")
        expect(tab.find("#key-hint")).to_contain_text("not accepted")
    field.fill(KEY)
    field.press("Enter")
    tab.send()
    tab.reaches("Completed")
    tab.page.reload()
    tab.reaches("Completed")
    assert tab.sent("conversations")[0].headers["x-functions-key"] == KEY
    assert not any("key==" in f"{request.url} {request.post_data}" for request in tab.requests)
    assert tab.page.evaluate("[sessionStorage.getItem('key'), localStorage.length, document.cookie]") == [KEY, 0, ""]


def test_a_key_in_the_address_is_taken_out_of_it(tab, shared_app):
    tab.open(shared_app("--key", KEY), f"?code={KEY}")
    expect(tab.find("#tools")).to_contain_text("get_inventory")
    assert tab.page.url == f"{tab.origin}/api/console"
    [request] = tab.sent("/api/tools")
    assert request.url.endswith("/tools") and "code=" not in str(request.all_headers())


def test_text_stays_text_and_only_web_addresses_become_links(console, model):
    answer = f"{MARKUP} [x](javascript:window.ran=1) See https://example.com/a_(b), (http://example.org/c)."
    sources = [(MARKUP, "https://example.com/source"), ("Trap", "javascript:window.ran=1")]

    def with_sources(route):
        # The app drops such an address too; the page must not depend on that.
        page = route.fetch().json()
        page["run"]["citations"] = [{"title": title, "url": url} for title, url in sources if page["run"]["answer"]]
        route.fulfill(json=page)

    model.script(calls(("lookup", {"item": MARKUP}), (MARKUP, {})), run_program(f"print({MARKUP!r})"), say(answer))
    console.page.route("**/steps?*", with_sources)
    console.page.route("**/runs/*", lambda route: None)
    console.send(MARKUP)
    console.reaches("Completed")
    for row in console.find(".step:not(.program) > summary").all():
        row.click()
    expect(console.find(".answer")).to_have_text(answer)
    expect(console.find(".question")).to_have_text(MARKUP)
    expect(console.find(".citations li")).to_have_text([f"{MARKUP}example.com", "Trap"])
    expect(console.find(".tool pre").first).to_contain_text("<script>window.ran=1</script>")
    links = console.find("a").evaluate_all("links => links.map(link => [link.href, link.rel])")
    addresses = ["https://example.com/a_(b)", "http://example.org/c", "https://example.com/source"]
    assert links == [[address, "noopener noreferrer"] for address in addresses]
    assert console.find("main img, main script").count() == 0 and console.page.evaluate("window.ran") is None


def test_an_approval_spells_out_invisible_characters(console, model):
    def with_hidden_text(route):
        response = route.fetch()
        route.fulfill(response=response, body=response.text().replace("units", "un\u202eits"))

    model.script(call("place_order", units=1))
    console.send()
    console.reaches("Waiting for approval")
    console.page.route("**/steps?status=&*", with_hidden_text)
    console.page.reload()
    expect(console.find(".approval pre")).to_have_text('{"un\\u202eits":1}')


def test_enter_sends_except_with_shift_or_while_composing(console, model):
    model.script(say("はい。"))
    keyboard, devtools = console.page.keyboard, console.page.context.new_cdp_session(console.page)
    expect(console.button("Send")).to_be_enabled()
    expect(console.message).to_be_focused()
    keyboard.press("Enter")
    keyboard.type("sku_123")
    keyboard.press("Shift+Enter")
    devtools.send("Input.imeSetComposition", {"text": "ざいこ", "selectionStart": 3, "selectionEnd": 3})
    devtools.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 13})
    keyboard.insert_text("在庫")
    # Safari's confirming Enter comes after the composition has ended.
    devtools.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 229})
    expect(console.message).to_have_value("sku_123\n在庫")
    expect(console.find(".turn")).to_have_count(0)
    keyboard.press("Enter")
    console.reaches("Completed")
    assert model.requests[0].questions == ["sku_123\n在庫"]


def test_an_approval_is_decided_by_keyboard_with_the_focus_in_sight(console, model, backend):
    model.script(call("place_order", units=1), say("Done."))
    console.send()
    console.reaches("Waiting for approval")
    for name in ("Cancel", "Deny", "Approve"):
        console.page.keyboard.press("Shift+Tab")
        expect(console.button(name)).to_be_focused()
        expect(console.button(name)).to_have_css("outline-style", "solid")
    console.page.keyboard.press("Enter")
    console.reaches("Completed")
    expect(console.find(".status")).to_be_focused()
    assert len(backend.received) == 1


def test_the_page_fits_a_phone_in_light_and_dark(console, model):
    console.page.set_viewport_size({"width": 360, "height": 640})
    overflow = "Math.max(...[...document.querySelectorAll('body, main')].map(one => one.scrollWidth - one.clientWidth))"
    expect(console.find("#tools")).to_contain_text("lookup")
    assert console.page.evaluate(overflow) == 0
    long = "x" * 300
    model.script(run_program(f"await lookup(item='{long}')"), call("place_order", units=1), say(f"Top\n{long * 10}"))
    console.send(long)
    expect(console.button("Approve")).to_be_in_viewport()
    assert console.page.evaluate(overflow) == 0
    console.button("Approve").click()
    console.reaches("Completed")
    assert console.page.evaluate(overflow) == 0
    assert console.find(".answer").bounding_box()["y"] >= console.find("main").bounding_box()["y"]
    expect(console.find("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    console.page.emulate_media(color_scheme="dark")
    expect(console.find("body")).to_have_css("background-color", "rgb(20, 23, 28)")
