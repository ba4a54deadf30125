// One request: found by its id, or tried from a box.

import { callForText } from "./api.js";
import { Component, badge, empty, h, linkTo, number, problem, quiet, requestLink, section, time, timeline } from "./dom.js";
import { live } from "./live.js";

const TONES = { ok: "good", error: "bad", dropped: "bad", SUCCESS: "good", FAILURE: "bad" };
const WORDS = { sent: "It was sent.", replayed: "It was replayed, or sent again.", started: "Its call began.", ok: "It was served." };
const SHOWN = 20_000;

export function requestPage({ argument: id }) {
  const unknown = empty("The id is unknown. No request has this id: it was never sent, or its topics have deleted it.");
  // A request that has failed may yet be replayed.
  const isFinal = (all) => all.every((each) => each.status === "ok");
  const found = live(`api/requests?${new URLSearchParams({ id })}`, (all) => (all.length ? all.map(card) : unknown), { isFinal, seconds: 60 });
  return [h("h1", { class: "id" }, id), found];
}

function card(each) {
  const title = h("div", { class: "title" }, h("h2", {}, linkTo(each.name)), !each.result && badge(each.status, "warn"));
  const lines = each.history.map(({ at_ms, what, error }) => {
    const words = error ? `${error.code}: ${error.message}` : (WORDS[what] ?? "");
    return { at_ms, words, what: what === "error" ? "failed" : what, tone: TONES[what] ?? "plain" };
  });
  const history = lines.length > 0 && [h("h3", {}, "History"), timeline("History", lines)];
  const request = [h("h3", {}, "Request"), each.body ? h("pre", { tabindex: 0 }, each.body) : empty("It is not on its request topic.")];
  const gone = each.status === "expired" && empty("It no longer waits, and no result of it is kept.");
  return h("article", { class: "card", key: each.name }, title, history, request, gone, each.result && [h("h3", {}, "Result"), outcome(each.result)]);
}

export class TryBox extends Component {
  state = {};

  send = async (event) => {
    event.preventDefault();
    if (this.isWaiting) return;
    const { body, queue = "" } = Object.fromEntries(new FormData(event.target));
    const path = `models/${encodeURIComponent(this.props.name)}/requests?${new URLSearchParams({ wait: "30s", queue, emit: "false" })}`;
    this.isWaiting = true;
    this.setState({ text: null, error: null });
    const news = await callForText(path, body).then((text) => ({ text }), (error) => ({ error }));
    this.isWaiting = false;
    this.setState(news);
  };

  render({ queues }, { text, error }) {
    const body = h("textarea", { name: "body", rows: 4, required: true, spellcheck: false, placeholder: '{"instances": [[1, 2, 3]]}' });
    const queue = queues.length > 0 && h("select", { name: "queue", "aria-label": "Queue" }, queues.map((each) => h("option", {}, each)));
    // A quick model has answered before the second click of a double click.
    const onClick = (event) => void (event.detail > 1 && event.preventDefault());
    const actions = h("div", { class: "actions" }, queue, h("button", { class: "primary", "aria-disabled": Boolean(this.isWaiting), onClick }, "Send"));
    const shown = this.isWaiting ? empty("Waiting for the result…") : error ? problem(error) : text && outcome(text);
    return section("Try a request", h("form", { class: "card", onSubmit: this.send }, h("label", {}, "Body", body), actions, h("div", { "aria-live": "polite" }, shown)));
  }
}

function outcome(text) {
  const result = JSON.parse(text);
  const took = result.finished_ms && quiet(`took ${number(result.finished_ms - result.arrival_ms, " ms")}, until ${time(result.finished_ms)}`);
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
