// The rows of a run's timeline.

const KINDS = { model: "Model", program: "Program", tool: "Tool", program_output: "Output", summary: "Summary" };
const CALLS_SHOWN = 5;

function stepRow(step) {
  const { kind, text, result, error } = step;
  const isCall = kind === "tool";
  const outcome = error.code ? `${error.code}: ${error.message}` : result;
  const preview = isCall ? `${text.slice(0, 100)} → ${outcome}` : kind === "program" ? "" : text || outcome;
  const figures = [];
  if (step.input_tokens + step.output_tokens) figures.push(count(step.input_tokens + step.output_tokens, "token"));
  if (step.milliseconds || !kind.startsWith("program")) figures.push(duration(step.milliseconds));
  const row = element("details", `step ${kind}${error.code ? " failed" : ""}`, element("summary", "",
    element("span", "kind", KINDS[kind] ?? kind),
    element("span", "name", kind === "program_output" ? "" : step.name),
    element("span", "preview", preview.slice(0, 200)),
    element("span", "figures", figures.join(" · "))));
  if (kind === "program") {
    row.append(element("pre", "", text));
    row.open = true;
    return row;
  }
  // Most rows are never opened.
  row.addEventListener("toggle", () => {
    const tokens = step.input_tokens ? `${step.input_tokens} in, ${step.output_tokens} out` : "";
    const parts = { [isCall ? "Arguments" : "Text"]: text, [error.code ? "Error" : "Result"]: outcome, Tokens: tokens };
    for (const [title, value] of Object.entries(parts)) {
      if (value) row.append(element("div", "", element("h3", "", title), element("pre", "", value)));
    }
    if (row.children.length === 1) row.append(element("p", "", "No text."));
  }, { once: true });
  return row;
}

/** Tool calls in a row. All but the first few are folded, so that the answer stays in view. */
class Wave {
  calls = 0;
  foldedFailures = 0;
  fold = element("details", "fold", element("summary"));

  constructor(inProgram) {
    this.inProgram = inProgram;
    this.node = element("div", inProgram ? "wave in-program" : "wave");
  }

  add(step) {
    const folded = ++this.calls - CALLS_SHOWN;
    (folded > 0 ? this.fold : this.node).append(stepRow(step));
    if (folded === 1) this.node.append(this.fold);
    if (folded > 0 && step.error.code) this.foldedFailures++;
  }

  label() {
    const failures = this.foldedFailures ? `, ${this.foldedFailures} failed` : "";
    this.fold.firstChild.textContent = count(this.calls - CALLS_SHOWN, "more call") + failures;
  }
}
