// The pieces that pages are made of. They are nodes and never HTML, so that users' text stays text.
// Preact changes only what differs from the last drawing, so selections, clicks and the focus outlast a redraw.

import { Component, h, render } from "./preact-11.3.0.js";

export { Component, h, render };

export const button = (label, onClick, more = {}) => h("button", { type: "button", onClick, ...more }, label);
export const empty = (...words) => h("p", { class: "empty" }, words);
export const quiet = (...words) => h("span", { class: "quiet" }, words);
export const badge = (words, tone) => h("span", { class: `badge ${tone}` }, words);
export const problem = (error) => h("p", { class: "reason bad" }, withCode(error.message));
export const section = (title, ...children) => h("section", {}, h("h2", {}, title), children);
export const linkTo = (name) => h("a", { href: `#/models/${encodeURIComponent(name)}` }, name);
export const requestHash = (id) => `#/requests/${encodeURIComponent(id.toWellFormed())}`;
export const requestLink = (id) => h("a", { href: requestHash(id), class: "id" }, id);

// Shows what stands between two backticks as code.
export const withCode = (words) => words.split(/`([^`]+)`/).map((piece, at) => (at % 2 ? h("code", {}, piece) : piece));
export const sentence = (words) => `${words.charAt(0).toUpperCase()}${words.slice(1).replace(/\.?$/, ".")}`;

// A row whose first cell has a `key` keeps its nodes when other rows come and go.
export function table(headings, rows) {
  const head = h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading)));
  const body = rows.map((cells) => h("tr", { key: cells[0].key }, cells.map((cell, at) => h("td", { "data-label": headings[at] }, cell))));
  return h("table", {}, h("thead", {}, head), h("tbody", {}, body));
}

// `choices` holds pairs of a value and its words.
export function select(label, choices, value, onChosen) {
  const options = choices.map(([value, words]) => h("option", { value }, words));
  return h("select", { "aria-label": label, value, onInput: (event) => onChosen(event.target.value) }, options);
}

export function number(value, unit = "") {
  if (value == null) return "–";
  return value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 }) + unit;
}

export const time = (ms) => new Date(ms).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

// Each line has an `at_ms`, a `what` with its `tone`, and `words`.
export function timeline(label, lines) {
  const item = ({ at_ms, what, tone, words }) =>
    h("li", { key: `${at_ms} ${what} ${words}` }, h("time", { class: "quiet" }, time(at_ms)), badge(what, tone), h("span", {}, withCode(words)));
  return h("ol", { class: "timeline card", "aria-label": label, tabindex: 0 }, lines.map(item));
}
