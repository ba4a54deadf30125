// Builds pages from nodes and never from HTML, so that users' text stays text.

const SVG = new Set(["svg", "path"]);

export function h(tag, attributes = {}, ...children) {
  const node = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(node.style, value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...present(children));
  return node;
}

// Replaces a node's content. The focus stays on the control that has the same `data-key`.
export function fill(node, ...children) {
  const key = node.contains(document.activeElement) && document.activeElement.dataset.key;
  node.replaceChildren(...present(children));
  if (key) [...node.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key)?.focus({ preventScroll: true });
}

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

export const button = (label, onclick, key = label) => h("button", { type: "button", "data-key": key, onclick }, label);
export const empty = (...words) => h("p", { class: "empty" }, words);
export const problem = (error) => h("p", { class: "reason bad" }, error.message);
export const badge = (words, tone) => h("span", { class: `badge ${tone}` }, words);
export const section = (title, ...children) => h("section", {}, h("h2", {}, title), children);
export const linkTo = (name) => h("a", { href: `#/models/${encodeURIComponent(name)}`, "data-key": name }, name);
export const requestLink = (id) => h("a", { href: `#/requests/${encodeURIComponent(id)}`, class: "id" }, id);

export function table(headings, rows) {
  const head = h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading)));
  const body = rows.map((cells) => h("tr", {}, cells.map((cell, at) => h("td", { "data-label": headings[at] }, cell))));
  return h("table", {}, h("thead", {}, head), h("tbody", {}, body));
}

export function number(value, unit = "") {
  if (value == null) return "–";
  return value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 }) + unit;
}

export const time = (ms) => new Date(ms).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

export function notify(words) {
  const notice = document.getElementById("notice");
  notice.textContent = words;
  setTimeout(() => notice.textContent === words && notice.replaceChildren(), 10_000);
}

// Asks before it acts. If the action fails, the dialog stays open and says why.
export function confirmThen({ title, words, fields = [], verb }, act) {
  const failure = h("div", { role: "alert" });
  const go = h("button", { class: "primary" }, verb);
  const opener = document.activeElement.dataset.key;
  const form = h("form", { onsubmit }, h("h2", { id: "asking" }, title), h("p", {}, words), fields, failure);
  const dialog = h("dialog", { "aria-labelledby": "asking", onclose }, form);
  form.append(h("div", { class: "actions" }, button("Cancel", () => dialog.close()), go));
  document.body.append(dialog);
  dialog.showModal();

  async function onsubmit(event) {
    event.preventDefault();
    go.disabled = true;
    try {
      const done = await act(Object.fromEntries(new FormData(form)));
      notify([done.message, ...done.warnings.map((warning) => `Warning: ${warning}.`)].join(" "));
      dialog.close();
    } catch (error) {
      fill(failure, problem(error));
      go.disabled = false;
    }
  }

  function onclose() {
    dialog.remove();
    [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === opener)?.focus();
  }
}
