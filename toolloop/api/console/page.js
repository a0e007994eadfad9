// The conversation as a whole, and the start of the page.

const EXAMPLES = [
  ["Compare inventory with demand for sku_123.", "get_inventory", "get_demand"],
  ["Which of sku_001 to sku_200 are short?", "get_inventory", "get_demand"],
  ["Search the web for what is new in Azure Functions.", "searchWeb"],
  ["What can you do with your tools?"],
];
const randomId = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");

let restored = false;

function refresh() {
  $("#welcome").hidden = !restored || Boolean($(".turn"));
  $("#send").disabled = !restored || Boolean($(".turn.busy"));
}

async function send(message) {
  // Chosen here, so that a reload finds the run even if the reply to this request never came.
  const id = sessionStorage.getItem("conversation") ?? `console-${randomId()}`;
  sessionStorage.setItem("conversation", id);
  $("#notice").textContent = "";
  const turn = new Turn(message);
  turn.node.classList.add("busy");
  refresh();
  $("main").scrollTop = $("main").scrollHeight;
  try {
    const question = { message, agent: $("#agent").value, conversation_id: id, idempotency_key: randomId() };
    turn.id = (await api("detached-runs", question)).run_id;
    turn.watch();
  } catch (error) {
    turn.node.remove();
    if (error.name !== "AbortError") $("#message").value ||= message;
    refresh();
    report(error);
  }
}

async function restore() {
  const id = sessionStorage.getItem("conversation");
  const turns = [];
  for (let cursor = id && "1"; cursor; ) {
    const page = await api(`conversations?conversation_id=${encodeURIComponent(id)}&limit=200&cursor=${cursor}`);
    turns.push(...page.turns);
    cursor = page.next;
  }
  for (const { run_id, status, message } of turns) {
    const turn = Object.assign(new Turn(message), { id: run_id });
    if (UNFINISHED.includes(status)) {
      turn.node.classList.add("busy");
      turn.watch();
    } else {
      // The transcript has no citations, errors or tokens. The steps can wait until someone looks.
      api(`runs/${run_id}`).then((run) => turn.update(run)).catch(report);
      turn.part(".timeline").addEventListener("toggle", () => turn.live || turn.follow(), { once: true });
    }
  }
  $("main").scrollTop = $("main").scrollHeight;
}

async function showTools() {
  const { tools, problems } = await api("tools", undefined, new AbortController().signal);
  for (const { name, description, approval } of tools) {
    const note = { always: "Needs approval", by_rule: "May need approval" }[approval];
    $("#tools").append(element("dt", "", name), element("dd", "", description, note ? element("small", "", note) : ""));
  }
  if (!tools.length) $("#tools").append(element("dt", "", "None"), element("dd", "", "No tool is configured."));
  $("#problems").append(...problems.map((problem) => element("li", "", problem)));
  const usable = EXAMPLES.filter(([, ...needs]) => needs.every((need) => tools.some(({ name }) => name === need)));
  for (const [question] of usable.slice(0, 3)) {
    $("#examples").appendChild(element("button", "", question)).onclick = () => {
      $("#message").focus();
      send(question);
    };
  }
}

async function showAgents() {
  const { agents, problems } = await api("agents", undefined, new AbortController().signal);
  const chosen = sessionStorage.getItem("agent");
  $("#agent").append(...agents.map(({ name, title }) => new Option(title, name, false, name === chosen)));
  $("#agent").hidden = agents.length < 2;
  $("#problems").append(...problems.map((problem) => element("li", "", problem)));
}

$("#agent").onchange = () => sessionStorage.setItem("agent", $("#agent").value);

$("#composer").onsubmit = (event) => {
  event.preventDefault();
  const message = $("#message").value.trim();
  if (!message || $("#send").disabled) return;
  $("#message").value = "";
  $("#message").focus();
  send(message);
};

$("#message").onkeydown = (event) => {
  // Safari ends the composition before the Enter that confirms it, and marks that key only by its code.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
  event.preventDefault();
  $("#composer").requestSubmit();
};

$("#key-form").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("key", $("#key").value.trim());
  $("#key").value = "";
  $("#key-form").hidden = true;
  $("#message").focus();
};

$("#new").onclick = () => {
  conversation.abort();
  conversation = new AbortController();
  sessionStorage.removeItem("conversation");
  for (const part of ["#turns", "#notice", "#connection", "#announcer"]) $(part).replaceChildren();
  refresh();
  $("#message").focus();
};

const address = new URL(location);
if (address.searchParams.has("code")) {
  // A key has no spaces: those were plus signs.
  sessionStorage.setItem("key", address.searchParams.get("code").replaceAll(" ", "+"));
  address.searchParams.delete("code");
  history.replaceState(null, "", address);
}
showTools().then(showAgents).catch(report);
// A conversation that was erased, or never began, leaves the empty page.
await restore().catch((error) => error.status === 404 || report(error));
restored = true;
refresh();
