// Every model and pipeline, with those in trouble first.

import { charts, rank, reasons, state } from "./charts.js";
import { empty, fill, h, linkTo, number } from "./dom.js";

export function overviewPage() {
  const list = h("div", {}, empty("Loading…"));
  const update = ({ models, window_seconds }) => {
    const cards = models.toSorted((a, b) => rank(a) - rank(b)).map(card);
    const nothing = empty("No model has topics here yet. Start one with ", h("code", {}, "inferbus forwarder NAME --url URL"), ".");
    const window = h("p", { class: "quiet" }, `Each figure covers the last ${window_seconds} seconds. Charts begin when this tab was opened.`);
    fill(list, models.length ? [cards, window] : nothing);
  };
  return { node: [h("h1", {}, "Models and pipelines"), list], update };
}

export function summary(model) {
  const kind = model.stages.length ? `pipeline of ${model.stages.length} stage${model.stages.length === 1 ? "" : "s"}` : "model";
  const tokens = model.usage ? ` · ${number(model.usage.prompt_tokens)} prompt and ${number(model.usage.completion_tokens)} completion tokens` : "";
  return `${kind} · ${number(model.consumers)} replica${model.consumers === 1 ? "" : "s"}${tokens}`;
}

function card(model) {
  const title = h("div", { class: "title" }, h("h2", {}, linkTo(model.name)), state(model), h("span", { class: "quiet" }, summary(model)));
  return h("article", { class: "card" }, title, reasons(model), charts(model));
}
