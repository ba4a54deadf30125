// Every model and pipeline, in the gateway's order, which has those in trouble first.

import { charts, spanChooser, withHistory } from "./charts.js";
import { badge, empty, h, linkTo, number, quiet, sentence, withCode } from "./dom.js";

const HISTORY_EVERY_MS = 20_000;
const TONES = { "not served": "bad", paused: "warn", "needs attention": "bad", "partly paused": "warn", serving: "good", stale: "plain" };

export function overviewPage({ status, span }) {
  const title = h("div", { class: "title" }, h("h1", {}, "Models and pipelines"), spanChooser(span));
  if (!status) return [title, empty("Loading…")];
  if (!status.models.length) return [title, empty("No model has topics here yet. Start one with ", h("code", {}, "inferbus forwarder NAME --url URL"), ".")];
  const card = (model) => {
    const past = withHistory(model.name, span, HISTORY_EVERY_MS, (history) => charts(model, status.window_seconds, history));
    return h("article", { class: "card", key: model.name }, h("div", { class: "title" }, h("h2", {}, linkTo(model.name)), summary(model)), reasons(model), past);
  };
  return [title, status.models.map(card), h("p", { class: "quiet" }, `Each figure covers the last ${status.window_seconds} seconds. A dashed line marks an event.`)];
}

// Returns its state, and what kind of thing it is.
export function summary(model) {
  const kind = model.stages.length ? `pipeline of ${model.stages.length} stage${model.stages.length === 1 ? "" : "s"}` : "model";
  const tokens = model.usage && ` · ${number(model.usage.prompt_tokens)} prompt and ${number(model.usage.completion_tokens)} completion tokens`;
  return [badge(model.state, TONES[model.state]), quiet(`${kind} · ${number(model.consumers)} replica${model.consumers === 1 ? "" : "s"}`, tokens)];
}

export function reasons(model) {
  const stopped = model.stages.filter((stage) => !stage.consumers).map((stage) => `the stage ${stage.name} is not running`);
  const all = [...(model.consumers ? stopped : ["no forwarder or stage is reading its requests"]), ...model.reasons];
  return all.map((words) => h("p", { class: `reason ${TONES[model.state]}` }, withCode(sentence(words))));
}
