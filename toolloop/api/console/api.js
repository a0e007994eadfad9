// Requests to the app, and its key.

const API = location.pathname.replace(/console\/?$/i, "");
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// Aborted by New conversation, which ends every request of the old one.
let conversation = new AbortController();

/** Every request here is safe to repeat, so it is sent until the app answers it or refuses it. */
async function api(path, body, signal = conversation.signal) {
  for (let pause = 250; ; pause = Math.min(pause * 2, 5000)) {
    const key = sessionStorage.getItem("key") ?? "";
    const headers = { "content-type": "application/json" };
    // fetch throws on other characters, which would pass for a lost connection.
    if (/^[ -~]+$/.test(key)) headers["x-functions-key"] = key;
    const { response, text } = await fetch(API + path, {
      method: body ? "POST" : "GET",
      body: JSON.stringify(body),
      headers,
      // A redirect, as to a sign-in page, would take the key along.
      redirect: "manual",
      signal: AbortSignal.any([signal, AbortSignal.timeout(60_000)]),
    }).then(async (response) => ({ response, text: await response.text() })).catch(() => ({}));
    signal.throwIfAborted();
    const reply = text && response.headers.get("content-type")?.includes("json") ? JSON.parse(text) : null;
    if (!response || response.status >= 500 || response.status === 408) {
      $("#connection").textContent = `${reply?.error?.message ?? "The app cannot be reached."} Trying again…`;
      // A repeated poll must not wait, or this notice would outlast the outage.
      path = path.replace(/&wait=\d+$/, "");
      await sleep(pause);
      continue;
    }
    $("#connection").textContent = "";
    if (response.status === 401 && reply?.error?.code !== "not_signed_in") {
      if (key === (sessionStorage.getItem("key") ?? "")) await askForKey(key);
      continue;
    }
    // A run that has failed comes with a 422, and is still a run.
    if (reply && (response.ok || reply.run_id)) return reply;
    const unexplained = `The app answered ${response.status || "with a redirect"}. Reload the page to try again.`;
    throw Object.assign(new Error(reply?.error?.message ?? unexplained), { status: response.status });
  }
}

function askForKey(rejected) {
  const advice = "Use a host key from the function app's App keys. It is kept for this tab only.";
  $("#key-hint").textContent = `${rejected ? "That key was not accepted." : "This app needs a key."} ${advice}`;
  $("#key-form").hidden = false;
  $("#key").focus();
  return new Promise((resolve) => $("#key-form").addEventListener("submit", resolve, { once: true }));
}
