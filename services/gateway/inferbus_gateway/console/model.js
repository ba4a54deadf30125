// One model or pipeline: its charts, stages, queues, variants and versions, its failures and its timeline.

import { charts, events, failedPercent, spanChooser, withHistory } from "./charts.js";
import { badge, empty, h, number, quiet, section, table } from "./dom.js";
import { Failures } from "./failures.js";
import { reasons, summary } from "./overview.js";
import { TryBox } from "./request.js";
import { nameControls, queueControl, shareControls } from "./steering.js";

const HISTORY_EVERY_MS = 4000;

export function modelPage({ argument: name, status, span }) {
  const model = status?.models.find((each) => each.name === name);
  if (!model) return [h("h1", {}, name), empty(status ? "No model or pipeline has this name." : "Loading…")];
  const caption = h("div", { class: "title" }, quiet(`Each figure covers the last ${status.window_seconds} seconds.`), spanChooser(span));
  const past = withHistory(name, span, HISTORY_EVERY_MS, (history) => [
    h("div", { class: "card" }, reasons(model), caption, charts(model, status.window_seconds, history, { isLarge: true })),
    graph(model),
    h("div", { class: "figures" }, queues(model), variants(model), versions(model)),
    events(name, history),
  ]);
  const title = h("div", { class: "title" }, h("h1", {}, name), summary(model), nameControls(model));
  return [title, past, h(Failures, { name }), h(TryBox, { name, queues: model.queues.map((queue) => queue.name) })];
}

const times = (each) => `waits ${number(each.wait_ms, " ms")} · model ${number(each.model_ms, " ms")}`;

function graph(model) {
  const nodes = model.stages.map((stage) => {
    const marks = [stage.bottleneck && badge("bottleneck", "warn"), !stage.consumers && badge("not running", "bad")];
    const load = `lag ${number(stage.lag)} · busy ${number(stage.busy == null ? null : 100 * stage.busy, "%")}`;
    return h(
      "li",
      { class: stage.bottleneck ? "stage bottleneck" : "stage" },
      h("div", { class: "title" }, h("strong", {}, stage.name), marks),
      h("span", {}, `${load} · failed ${number(stage.error + stage.dropped)}`),
      stage.branches.length ? h("ul", { "aria-label": "Branches that run at once" }, stage.branches.toSorted(byName).map(branch)) : h("span", {}, times(stage)),
    );
  });
  const end = (words) => h("li", { class: "end" }, words);
  return nodes.length > 0 && section("Stages", h("ol", { class: "graph" }, end("requests"), nodes, end("results")));
}

const byName = (a, b) => a.name.localeCompare(b.name);

function branch(each) {
  const title = h("div", { class: "title" }, h("strong", {}, each.name), each.bottleneck && badge("slowest", "warn"));
  const unanswered = each.missing > 0 && ` · ${number(each.missing)} unanswered`;
  return h("li", { key: each.name, class: each.bottleneck ? "slowest" : null }, title, h("span", {}, times(each), unanswered));
}

const FIGURES = ["Requests", "Errors", "p50", "p99"];
const figures = (each) => [number(each.ok + each.error + each.dropped), number(failedPercent(each), "%"), number(each.p50_ms, " ms"), number(each.p99_ms, " ms")];
const heading = (key, mark) => h("span", { key }, key, " ", mark);
const placed = (name, each) => [each.stage !== name && each.stage, each.branch, each.name].filter(Boolean).join("/");

function queues({ name, queues }) {
  const rows = queues.map((queue) => [
    heading(queue.name, queue.paused && badge("paused", "warn")),
    ...figures(queue),
    number(queue.lag),
    number(queue.oldest_seconds, " s"),
    queueControl(name, queue),
  ]);
  return rows.length > 0 && section("Queues", table(["Queue", ...FIGURES, "Lag", "Oldest", "Action"], rows));
}

function variants(model) {
  const rows = model.by_variant.map((each) => {
    const beside = model.variants.filter((other) => other.stage === each.stage && other.branch === each.branch);
    const variant = each.name === "main" ? mainBeside(beside) : beside.find((other) => other.name === each.name);
    const shares = variant && variant.role !== "fallback" ? [`${variant.percent}%`, `${variant.configured}%`] : ["–", "–"];
    return [heading(placed(model.name, each), variant?.taken_out && badge("taken out", "bad")), ...figures(each), variant?.role ?? "removed", ...shares];
  });
  return rows.length > 0 && section("Variants", table(["Variant", ...FIGURES, "Role", "Share", "In the config"], rows), shareControls(model));
}

// The main model has the share that the canaries leave.
function mainBeside(variants) {
  const canaries = variants.filter((each) => each.role === "canary");
  const left = (field) => Number(canaries.reduce((rest, each) => rest - each[field], 100).toFixed(6));
  return { role: "main", percent: left("percent"), configured: left("configured") };
}

function versions({ name, by_version }) {
  const rows = by_version.map((each) => [heading(placed(name, each)), ...figures(each)]);
  return rows.length > 0 && section("Versions", table(["Version", ...FIGURES], rows));
}
