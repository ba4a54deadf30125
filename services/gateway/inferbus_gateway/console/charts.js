// A name's past, as its services wrote it: charts with the events marked, and the timeline.

import { about } from "./api.js";
import { empty, h, number, section, select, sentence, time, timeline } from "./dom.js";
import { Polled } from "./live.js";

const SPANS = [["15m", "The last 15 minutes"], ["1h", "The last hour"], ["6h", "The last 6 hours"], ["24h", "The last 24 hours"]];
const TONES = { outage: "bad", crash: "bad", loss: "bad", trouble: "warn", pause: "warn", recovery: "good", resume: "good" };
const SILENT_MS = 90_000; // a replica that runs writes at least once a minute
const SHORTEST_MS = 5000; // of a step that has only begun, before it has a rate
const MOST_LINES = 500;

const failed = (counts) => counts.error + counts.dropped;
export const failedPercent = (counts) => (counts.ok + failed(counts) ? (100 * failed(counts)) / (counts.ok + failed(counts)) : null);

// Each reads a name's status, or a step of its history.
const SERIES = [
  ["Rate", "/s", (each) => each.rate],
  ["Errors", "%", failedPercent],
  ["p99 latency", " ms", (each) => each.p99_ms],
  ["Lag", "", (each) => each.lag],
];
const TOKENS = ["Tokens", "/s", (each) => each.tokenRate];

export const spanChooser = (span) => select("Charts of", SPANS, span.value, span.choose);

// `view` is given the history, once there is one. The figures of the present do not wait for it.
export function withHistory(name, span, everyMs, view) {
  const path = about(name, `history?since=${span.value}`);
  return h(Polled, { path, everyMs, restFactor: 3, view: ({ answer }) => view(answer) });
}

export function charts(model, windowSeconds, history, { isLarge = false } = {}) {
  const steps = history ? stepsOf(history) : [];
  const now = { ...model, tokenRate: model.usage && (model.usage.prompt_tokens + model.usage.completion_tokens) / windowSeconds };
  const series = steps.some((step) => step.tokens) ? [...SERIES, TOKENS] : SERIES;
  const figures = series.map(([label, unit, read]) => {
    const caption = h("figcaption", {}, h("span", {}, label), h("strong", {}, number(read(now), unit)));
    const top = Math.max(0, ...steps.map((step) => read(step) ?? 0));
    const described = { role: "img", "aria-label": `${label} over time, at most ${number(top, unit)}` };
    const plot = h("svg", { viewBox: "0 0 100 30", preserveAspectRatio: "none", ...described }, steps.length > 0 && lines(history, steps, read, top));
    const ends = steps.length > 0 && [clock(steps[0].at_ms, history), `peak ${number(top, unit)}`, clock(history.at_ms, history)];
    const axis = isLarge && h("div", { class: "axis" }, (ends || ["no history yet"]).map((words) => h("span", {}, words)));
    return h("figure", { key: label, class: label === "Errors" && read(now) ? "failing" : null }, caption, plot, axis);
  });
  return h("div", { class: isLarge ? "charts large" : "charts" }, figures);
}

// Returns every step from the first point on. One with no point was idle, unless no replica ran then.
function stepsOf({ points, step_ms, since_ms, at_ms: now_ms }) {
  const byTime = new Map(points.map((point) => [point.at_ms, point]));
  const steps = [];
  let last;
  for (let at_ms = points[0]?.at_ms; at_ms <= now_ms - SHORTEST_MS; at_ms += step_ms) {
    last = byTime.get(at_ms) ?? last;
    const point = byTime.get(at_ms) ?? (at_ms < last.at_ms + SILENT_MS && { ok: 0, error: 0, dropped: 0, tokens: 0, lag: last.lag });
    const seconds = Math.min(step_ms, now_ms - at_ms) / 1000;
    steps.push(point ? { ...point, at_ms, rate: (point.ok + failed(point)) / seconds, tokenRate: point.tokens / seconds } : { at_ms });
  }
  return steps.filter((step) => step.at_ms >= since_ms); // a step that the span cuts has only part of its counts
}

function lines(history, steps, read, top) {
  const from_ms = steps[0].at_ms;
  const x = (at_ms) => Math.min(99.7, Math.max(0.3, (100 * (at_ms - from_ms)) / (history.at_ms - from_ms))).toFixed(1);
  const y = (value) => (29 - (26 * value) / (top || 1)).toFixed(1);
  const moves = steps.map((step, at) => {
    const isJoined = at > 0 && read(steps[at - 1]) != null;
    return read(step) == null ? "" : `${isJoined ? "L" : "M"}${x(step.at_ms + history.step_ms / 2)} ${y(read(step))}h0`;
  });
  const marks = [...Map.groupBy(history.timeline, (event) => Math.round(x(event.at_ms))).values()].map((events) => {
    const worst = events.find((event) => TONES[event.what] === "bad") ?? events[0];
    const d = `M${x(worst.at_ms)} 0V30`;
    const title = h("title", {}, events.slice(0, 10).map((event) => `${time(event.at_ms)}: ${event.words}`).join("\n"));
    return h("g", {}, title, h("path", { class: `mark ${toneOf(worst)}`, d }), h("path", { class: "reach", d }));
  });
  const dots = moves.filter((move, at) => move.startsWith("M") && !moves[at + 1]);
  return [h("path", { class: "values", d: moves.join("") }), h("path", { class: "values dots", d: dots.join("") }), marks];
}

const toneOf = (event) => TONES[event.what] ?? "plain";

function clock(ms, history) {
  const isToday = new Date(ms).toDateString() === new Date(history.at_ms).toDateString();
  return new Date(ms).toLocaleString(undefined, { weekday: isToday ? undefined : "short", hour: "numeric", minute: "2-digit" });
}

export function events(name, history) {
  const line = (event) => {
    const stage = event.stage && event.stage !== name ? ` (${event.stage})` : "";
    return { ...event, tone: toneOf(event), words: sentence(event.words + stage) };
  };
  const newest = history?.timeline.slice(-MOST_LINES).reverse().map(line);
  return section("Timeline", newest?.length ? timeline("Timeline", newest) : empty(history ? "Nothing has happened in this time." : "Loading…"));
}
