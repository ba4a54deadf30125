// One model or pipeline: its graph, queues and variants, and the controls that steer it.

import { about, call } from "./api.js";
import { charts, reasons, state } from "./charts.js";
import { badge, button, confirmThen, empty, fill, h, number, section, table } from "./dom.js";
import { failures } from "./failures.js";
import { summary } from "./overview.js";
import { tryBox } from "./request.js";

export function modelPage(name) {
  const live = h("div", {}, h("h1", {}, name), empty("Loading…"));
  const trial = tryBox(name);
  const rest = h("div", { hidden: true }, failures(name), trial.node);
  const update = ({ models }) => {
    const model = models.find((each) => each.name === name);
    rest.hidden = !model;
    if (!model) return fill(live, h("h1", {}, name), empty("No model or pipeline has this name."));
    trial.offer(model.queues.map((queue) => queue.name));
    const title = [h("h1", {}, name), state(model), h("span", { class: "quiet" }, summary(model)), pauseButton(name, model.paused)];
    const halves = h("div", { class: "halves" }, queues(model), variants(model));
    fill(live, h("div", { class: "title" }, title), h("div", { class: "card" }, reasons(model), charts(model)), graph(model), halves);
  };
  return { node: [live, rest], update };
}

function pauseButton(name, isPaused, queue) {
  const subject = queue ? `the queue ${queue} of ${name}` : name;
  const verb = isPaused ? "Resume" : "Pause";
  const words = isPaused
    ? "The requests that have been waiting go to the model."
    : "Running calls finish. Requests wait in Kafka, and those past their deadline are dropped. It lasts until you resume.";
  const ask = () => {
    const fields = isPaused ? [] : h("label", {}, "Reason, for whoever comes next", h("input", { name: "reason", maxlength: 200 }));
    const question = { title: `${verb} ${subject}?`, words, fields, verb };
    confirmThen(question, ({ reason }) => call(about(name, verb.toLowerCase()), { queue, reason }));
  };
  const control = button(verb, ask, `pause ${subject}`);
  control.ariaLabel = `${verb} ${subject}`;
  return control;
}

const times = (each) => `waits ${number(each.wait_ms, " ms")} · model ${number(each.model_ms, " ms")}`;

function graph(model) {
  const nodes = model.stages.map((stage) => {
    const marks = [stage.bottleneck && badge("bottleneck", "warn"), !stage.consumers && badge("not running", "bad")];
    const load = `lag ${number(stage.lag)} · busy ${number(stage.busy == null ? null : 100 * stage.busy, "%")}`;
    const branches = stage.branches.map((branch) =>
      h("li", {}, h("strong", {}, branch.name), h("span", {}, times(branch), branch.missing > 0 && ` · ${number(branch.missing)} unanswered`)),
    );
    return h(
      "li",
      { class: stage.bottleneck ? "stage bottleneck" : "stage" },
      h("div", { class: "title" }, h("strong", {}, stage.name), marks),
      h("span", {}, `${load} · failed ${number(stage.error + stage.dropped)}`),
      branches.length ? h("ul", { "aria-label": "Branches that run at once" }, branches) : h("span", {}, times(stage)),
    );
  });
  const end = (words) => h("li", { class: "end" }, words);
  return nodes.length > 0 && section("Stages", h("ol", { class: "graph" }, end("requests"), nodes, end("results")));
}

function queues({ name, queues }) {
  const rows = queues.map((queue) => [
    [queue.name, " ", queue.paused && badge("paused", "warn")],
    number(queue.lag),
    number(queue.oldest_seconds, " s"),
    pauseButton(name, queue.paused, queue.name),
  ]);
  return rows.length > 0 && section("Queues", table(["Queue", "Lag", "Oldest", "Action"], rows));
}

function variants({ name, variants }) {
  const shared = variants.filter((each) => each.role !== "fallback");
  const rows = variants.map((each) => [
    [each.stage === name ? each.name : `${each.stage}/${each.name}`, " ", each.taken_out && badge("taken out", "bad")],
    each.role,
    each.role === "fallback" ? "–" : `${each.percent}%`,
    each.role === "fallback" ? "–" : `${each.configured}%`,
  ]);
  const change = () => {
    const limits = { type: "number", min: 0, max: 100, step: "any", required: true };
    const fields = shared.map((each) => h("label", {}, `${each.name}, in percent`, h("input", { name: each.name, value: each.percent, ...limits })));
    const words = "The main model gets what the canaries leave. A change lasts through restarts, until it is reset.";
    confirmThen({ title: `Change the shares of ${name}?`, words, fields, verb: "Change" }, (given) => {
      const changed = shared.filter((each) => Number(given[each.name]) !== each.percent);
      return call(about(name, "traffic"), { percents: Object.fromEntries(changed.map((each) => [each.name, Number(given[each.name])])) });
    });
  };
  const reset = () => {
    const words = "Every variant goes back to its share in the config, even a canary that was taken out.";
    confirmThen({ title: `Reset the shares of ${name}?`, words, verb: "Reset" }, () => call(about(name, "traffic"), { reset: true }));
  };
  const actions = shared.length > 0 && h("div", { class: "actions" }, button("Reset shares", reset), button("Change shares", change));
  return rows.length > 0 && section("Variants", table(["Variant", "Role", "Share", "In the config"], rows), actions);
}
