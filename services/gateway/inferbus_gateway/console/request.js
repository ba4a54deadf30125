// One request: found by its id, or tried from a box.

import { call, callForText } from "./api.js";
import { badge, empty, fill, h, linkTo, number, problem, requestLink, section } from "./dom.js";

const TONES = { ok: "good", error: "bad", dropped: "bad", SUCCESS: "good", FAILURE: "bad" };
const SHOWN = 20_000;

export function requestPage(id) {
  const found = h("div", {}, empty("Looking…"));
  const card = (each) => {
    const gone = each.status === "expired" && empty("It no longer waits, and no result of it is kept.");
    const request = [h("h3", {}, "Request"), each.body ? h("pre", { tabindex: 0 }, each.body) : empty("It is not on its request topic.")];
    const title = h("div", { class: "title" }, h("h2", {}, linkTo(each.name)), !each.result && badge(each.status, "warn"));
    return h("article", { class: "card" }, title, request, gone, each.result && [h("h3", {}, "Result"), outcome(each.result)]);
  };
  call(`api/requests/${encodeURIComponent(id)}`).then(
    (all) => fill(found, all.length ? all.map(card) : empty("The id is unknown. No request has this id: it was never sent, or its topics have deleted it.")),
    (error) => fill(found, problem(error)),
  );
  return { node: [h("h1", { class: "id" }, id), found] };
}

export function tryBox(name) {
  const body = h("textarea", { rows: 4, required: true, spellcheck: "false", placeholder: '{"instances": [[1, 2, 3]]}' });
  const queue = h("select", { "aria-label": "Queue", hidden: true });
  const shown = h("div", { "aria-live": "polite" });
  const onsubmit = async (event) => {
    event.preventDefault();
    fill(shown, empty("Waiting for the result…"));
    try {
      const query = new URLSearchParams({ wait: "30s", queue: queue.value, emit: "false" });
      fill(shown, outcome(await callForText(`models/${encodeURIComponent(name)}/requests?${query}`, body.value)));
    } catch (error) {
      fill(shown, problem(error));
    }
  };
  const offer = (names) => {
    queue.hidden = !names.length;
    if (queue.length !== names.length) fill(queue, names.map((each) => h("option", {}, each)));
  };
  const actions = h("div", { class: "actions" }, queue, h("button", { class: "primary" }, "Send"));
  return { node: section("Try a request", h("form", { class: "card", onsubmit }, h("label", {}, "Body", body), actions, shown)), offer };
}

function outcome(text) {
  const result = JSON.parse(text);
  const took = result.finished_ms && h("span", { class: "quiet" }, number(result.finished_ms - result.arrival_ms, " ms"));
  return [
    h("div", { class: "title" }, badge(result.status, TONES[result.status] ?? "warn"), requestLink(result.id ?? result.task_id), took),
    result.error && problem(result.error),
    result.timings && waterfall(result),
    h("pre", { tabindex: 0 }, text.length > SHOWN ? `${text.slice(0, SHOWN)}…` : text),
  ];
}

function waterfall({ timings, arrival_ms, finished_ms }) {
  const share = (ms) => `${Math.max(0, (100 * ms) / Math.max(1, finished_ms - arrival_ms))}%`;
  const bar = (kind, from, to) => h("i", { class: kind, style: { left: share(from - arrival_ms), width: share(to - from) } });
  const rows = timings.map((each) => [
    h("span", {}, [each.stage, each.branch ?? each.variant].filter(Boolean).join("/")),
    h("span", { class: "track" }, bar("wait", each.arrival_ms, each.start_ms), bar("call", each.start_ms, each.end_ms)),
    h("span", { class: "quiet" }, `waited ${number(each.start_ms - each.arrival_ms, " ms")} · model ${number(each.end_ms - each.start_ms, " ms")}`),
  ]);
  return h("div", { class: "waterfall" }, rows);
}
