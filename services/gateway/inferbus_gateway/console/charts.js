// A name's state in a word, and small charts of what this tab has seen of it.

import { badge, h, number } from "./dom.js";

const POINTS = 90;
const failed = (model) => model.error + model.dropped;
const SERIES = [
  ["Rate", "/s", (model) => model.rate],
  ["Lag", "", (model) => model.lag],
  ["p99 latency", " ms", (model) => model.p99_ms],
  ["Errors", "%", (model) => (model.ok + failed(model) ? (100 * failed(model)) / (model.ok + failed(model)) : null)],
];
let history = [];

export function remember(status) {
  if (history.at(-1)?.at_ms !== status.at_ms) history = [...history.slice(1 - POINTS), status];
}

export function charts(model) {
  const past = history.map((status) => status.models.find((each) => each.name === model.name));
  const figures = SERIES.map(([label, unit, read]) => {
    const values = past.map((each) => (each ? read(each) : null));
    const caption = h("figcaption", {}, h("span", {}, label), h("strong", {}, number(read(model), unit)));
    return h("figure", { class: label === "Errors" && read(model) ? "failing" : null }, caption, line(values, label, unit));
  });
  return h("div", { class: "charts" }, figures);
}

function line(values, label, unit) {
  const top = Math.max(0, ...values);
  const x = (at) => (100 - ((values.length - 1 - at) * 100) / Math.max(values.length - 1, 10)).toFixed(1);
  const y = (value) => (29 - (26 * value) / (top || 1)).toFixed(1);
  const steps = values.map((value, at) => (value == null ? "" : `${values[at - 1] == null ? "M" : "L"}${x(at)} ${y(value)}h0`));
  const described = { role: "img", "aria-label": `${label} of late, at most ${number(top, unit)}` };
  return h("svg", { viewBox: "0 0 100 30", preserveAspectRatio: "none", ...described }, h("path", { d: steps.join("") }));
}

// Worst first.
const STATES = [
  ["not served", "bad", (model) => !model.consumers || model.stages.some((stage) => !stage.consumers)],
  ["paused", "warn", (model) => model.paused],
  ["needs attention", "bad", (model) => model.needs_fix],
  ["partly paused", "warn", (model) => model.queues.some((queue) => queue.paused)],
  ["serving", "good", () => true],
];

export const rank = (model) => STATES.findIndex(([, , holds]) => holds(model));
export const state = (model) => badge(...STATES[rank(model)]);

const withCode = (words) => words.split("`").map((piece, at) => (at % 2 ? h("code", {}, piece) : piece));

export function reasons(model) {
  const stopped = model.stages.filter((stage) => !stage.consumers).map((stage) => `the stage ${stage.name} is not running`);
  const all = [...(model.consumers ? stopped : ["no forwarder or stage is reading its requests"]), ...model.reasons];
  return all.map((words) =>
    h("p", { class: `reason ${STATES[rank(model)][1]}` }, withCode(`${words[0].toUpperCase()}${words.slice(1)}.`)),
  );
}
