// Making elements and writing figures.

const $ = (selector, root = document) => root.querySelector(selector);
const copyOf = (template) => $(template).content.firstElementChild.cloneNode(true);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const duration = (ms) => (ms < 1000 ? `${ms} ms` : `${(ms / 1000).toFixed(1)} s`);

/** Strings become text nodes, so nothing that a model or a tool wrote is ever parsed as markup. */
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function link(href, text) {
  if (!/^https?:\/\//i.test(href) || !URL.canParse(href)) return text;
  return Object.assign(element("a", "", text), { href, target: "_blank", rel: "noopener noreferrer" });
}

function report(error) {
  if (error.name !== "AbortError") $("#notice").textContent = error.message;
}
