// The controls that pause and resume a name, and change its shares.

import { about, call } from "./api.js";
import { confirmThen } from "./asking.js";
import { button, h } from "./dom.js";

const PAUSING = "Running calls finish. Requests wait in Kafka, and those past their deadline are dropped. It lasts until you resume.";
const RESUMING = "The requests that have been waiting go to the model.";
const BLAMING = "It has paused itself, since its calls keep failing. Resume only if the model is well: the failing requests then end as errors, until one is served.";

function control(verb, name, queue, words, fields) {
  const subject = queue ? `the queue ${queue} of ${name}` : name;
  const act = ({ reason }) => call(about(name, verb.toLowerCase()), { queue, reason });
  return button(verb, () => confirmThen({ title: `${verb} ${subject}?`, words, fields, verb }, act), { "aria-label": `${verb} ${subject}` });
}

function pauseControl(name, queue) {
  return control("Pause", name, queue, PAUSING, h("label", {}, "Reason, for whoever comes next", h("input", { name: "reason", maxlength: 200 })));
}

export const queueControl = (name, queue) => (queue.paused ? control("Resume", name, queue.name, RESUMING) : pauseControl(name, queue.name));

export function nameControls({ name, paused, blames_calls, queues }) {
  const kept = queues.filter((queue) => queue.paused).map((queue) => ` The queue ${queue.name} stays paused.`).join("");
  const blame = blames_calls && !paused && control("Resume", name, undefined, BLAMING + kept);
  return h("div", { class: "actions" }, blame, paused ? control("Resume", name, undefined, RESUMING + kept) : pauseControl(name));
}

export function shareControls({ name, variants }) {
  const shared = variants.filter((each) => each.role !== "fallback");
  const change = () => {
    const limits = { type: "number", min: 0, max: 100, step: "any", required: true };
    const fields = shared.map((each) => h("label", {}, `${each.name}, in percent`, h("input", { name: each.name, defaultValue: each.percent, ...limits })));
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
  return shared.length > 0 && h("div", { class: "actions" }, button("Reset shares", reset), button("Change shares", change));
}
