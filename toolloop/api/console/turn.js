// Showing and steering one run.

const STATUSES = {
  queued: "Queued", running: "Running", awaiting_approval: "Waiting for approval", awaiting_input: "Waiting for input",
  completed: "Completed", refused: "Refused", failed: "Failed", cancelled: "Cancelled",
};
const UNFINISHED = ["queued", "running", "awaiting_approval", "awaiting_input"];
// Takes brackets only in pairs, and leaves a sentence's punctuation behind.
const URL_IN_TEXT = /(https?:\/\/(?:[\w#$%&+,./:;=?@~!-]|\([\w%,.-]*\))+(?<![.,:;?!]))/i;

/** One message and its run. */
class Turn {
  node = copyOf("#turn");
  after = 0;
  wave = null;
  approvals = new Map();

  constructor(message) {
    this.part(".question").textContent = message;
    this.part(".cancel").onclick = () => this.act("cancel", {});
    this.part(".resume").onclick = async () => (await this.act("resume", { wait: 0 })) && this.watch();
    $("#turns").append(this.node);
    refresh();
  }

  part(selector) {
    return $(selector, this.node);
  }

  async act(action, body) {
    $("#notice").textContent = "";
    // The button is about to go, and would take the focus with it.
    this.part(".status").focus({ preventScroll: true });
    return api(`runs/${this.id}/${action}`, body).catch(report);
  }

  watch() {
    this.live = this.part(".timeline").open = true;
    this.follow();
  }

  /** A resume can come while the attempt before it is still being read, so each reading waits for the last. */
  follow() {
    const { signal } = conversation;
    this.reading = Promise.resolve(this.reading).then(() => this.read(signal)).catch((error) => {
      this.node.classList.remove("busy");
      refresh();
      report(error);
    });
  }

  async read(signal) {
    // From the start, since a resumed run finishes calls that were listed as unfinished.
    Object.assign(this, { after: 0, wave: null });
    this.part(".steps").replaceChildren();
    for (let page; !page?.done; ) {
      const known = this.node.dataset.status ?? "";
      page = await api(`runs/${this.id}/steps?status=${known}&after=${this.after}&wait=20`, undefined, signal);
      this.after = page.next;
      this.update(page.run, page.steps);
    }
  }

  update(run, steps = []) {
    const main = $("main");
    const atEnd = main.scrollHeight - main.scrollTop - main.clientHeight < 80;
    this.append(steps);
    this.show(run);
    // Keep up with the run, but not past the start of a long answer, nor once the reader has scrolled away.
    const limit = this.live ? this.part(".outcome").offsetTop - 16 : Infinity;
    const isNews = this.live || !this.part(".timeline").open;
    if (atEnd && isNews) main.scrollTop = Math.max(main.scrollTop, Math.min(main.scrollHeight, limit));
  }

  append(steps) {
    const list = this.part(".steps");
    for (const step of steps) {
      if (step.kind !== "tool" || step.in_program !== this.wave?.inProgram) {
        this.wave?.label();
        this.wave = step.kind === "tool" ? new Wave(step.in_program) : null;
        list.append(this.wave?.node ?? stepRow(step));
      }
      this.wave?.add(step);
    }
    this.wave?.label();
    if (this.after) this.part(".timeline > summary").textContent = `Timeline · ${count(this.after, "step")}`;
  }

  show(run) {
    const { usage, status } = run;
    const cached = usage.cached_tokens ? ` (${usage.cached_tokens.toLocaleString("en")} cached)` : "";
    const figures = [count(usage.model_requests, "model request"), count(usage.tool_calls, "tool call")];
    if (usage.input_tokens) figures.push(`${count(usage.input_tokens, "token")} in${cached}`);
    if (usage.output_tokens) figures.push(`${count(usage.output_tokens, "token")} out`);
    this.part(".usage").textContent = figures.join(" · ");
    this.showApprovals(run.approvals);
    // A resumed run can fail again, with another error, before it is seen running.
    if (status === this.node.dataset.status && !run.error.code) return;

    const busy = UNFINISHED.includes(status);
    this.node.dataset.status = status;
    this.node.classList.toggle("busy", busy);
    this.part(".status").textContent = STATUSES[status];
    this.part(".cancel").hidden = !busy;
    this.part(".resume").hidden = !["failed", "cancelled"].includes(status);
    const problem = status === "failed" ? `${run.error.message} (${run.error.code})` : "";
    this.part(".outcome > .error").textContent = problem;
    const pieces = run.answer.split(URL_IN_TEXT).map((piece, place) => (place % 2 ? link(piece, piece) : piece));
    this.part(".answer").replaceChildren(...pieces.filter(Boolean));
    this.part(".citations").replaceChildren(...run.citations.map(({ title, url }) => {
      const source = link(url, title || url);
      return element("li", "", source, element("small", "", source.host ?? ""));
    }));
    this.showFailures(busy ? [] : run.failed_calls);
    if (this.live) $("#announcer").textContent = `${STATUSES[status]}. ${run.answer || problem}`;
    refresh();
  }

  showFailures(calls) {
    Object.assign(this.part(".failures"), { hidden: !calls.length, open: calls.length <= CALLS_SHOWN });
    this.part(".failures summary").textContent = count(calls.length, "failed call");
    this.part(".failures ul").replaceChildren(
      ...calls.map(({ tool, code, message }) => element("li", "", element("b", "", tool), ` ${message} (${code})`)));
  }

  /** A card stays in place while it is pending, so that a half-written comment survives. */
  showApprovals(pending) {
    const ids = new Set(pending.map((approval) => approval.approval_id));
    for (const [id, card] of this.approvals) if (!ids.has(id) && this.approvals.delete(id)) card.remove();
    for (const approval of pending.filter(({ approval_id }) => !this.approvals.has(approval_id))) {
      const card = copyOf("#approval");
      $("legend", card).textContent = `Run ${approval.tool}?`;
      // The same JSON, with invisible and text-reversing characters spelled out.
      $("pre", card).textContent = approval.arguments.replace(/\p{Cf}/gu, (found) =>
        found.split("").map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`).join(""));
      const decide = async (approved) => {
        card.disabled = true;
        const comment = $("input", card).value;
        card.hidden = Boolean(await this.act(`approvals/${approval.approval_id}`, { approved, comment }));
        card.disabled = false;
      };
      $(".approve", card).onclick = () => decide(true);
      $(".deny", card).onclick = () => decide(false);
      this.approvals.set(approval.approval_id, card);
      this.part(".approvals").append(card);
    }
  }
}
