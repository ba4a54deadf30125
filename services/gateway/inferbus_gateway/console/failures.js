// A name's dead letters, grouped by their cause.

import { about, call } from "./api.js";
import { badge, button, confirmThen, empty, fill, h, number, problem, requestLink, time } from "./dom.js";

const SHOWN = 20;
const SPANS = [["1h", "The last hour"], ["1d", "The last day"], ["", "All that are kept"]];

export function failures(name) {
  const list = h("div");
  const span = h("select", { "aria-label": "Failures of", onchange: load }, SPANS.map(([value, words]) => h("option", { value }, words)));

  async function load() {
    const query = span.value && `?since=${span.value}`;
    fill(list, empty("Reading the dead letters…"));
    try {
      const causes = await call(about(name, `failures${query}`));
      const more = causes.length > SHOWN && empty(`There are ${number(causes.length - SHOWN)} rarer causes, which `, h("code", {}, "inferbus errors --json"), " lists.");
      fill(list, causes.length ? causes.slice(0, SHOWN).map((cause) => group(name, cause, query)) : empty("No request has failed in this time."), more);
    } catch (error) {
      fill(list, problem(error));
    }
  }

  load();
  return h("section", {}, h("div", { class: "title" }, h("h2", {}, "Failures"), span, button("Refresh", load)), list);
}

function group(name, cause, query) {
  const examples = h("div", {}, empty("Loading…"));
  const replay = () => {
    const words = `Up to ${number(cause.count)} requests that failed with “${cause.message}” are sent again, with their ids. Those that were replayed before are left out.`;
    confirmThen({ title: "Replay these requests?", words, verb: "Replay" }, () => call(about(name, `failures/replay${query}`), cause, 3600));
  };
  const ontoggle = async ({ target }) => {
    if (!target.open) return;
    try {
      const letters = await call(about(name, `failures/examples${query}`), cause);
      fill(examples, letters.map(example), cause.count > letters.length && empty(`These are the latest ${letters.length}.`));
    } catch (error) {
      fill(examples, problem(error));
    }
  };
  const where = cause.stage && cause.stage !== name ? ` at ${cause.stage}` : "";
  const summary = h("summary", {}, h("strong", {}, `${number(cause.count)} ×`), " ", badge(cause.code + where, "bad"), " ", cause.message);
  const when = h("span", { class: "quiet" }, `First ${time(cause.first_ms)}, last ${time(cause.last_ms)}`);
  return h("details", { class: "card", ontoggle }, summary, h("div", { class: "title" }, when, cause.code && button("Replay this group", replay)), examples);
}

function example(letter) {
  const error = h("div", {}, requestLink(letter.id), h("p", {}, letter.message), h("span", { class: "quiet" }, time(letter.failed_ms)));
  return h("div", { class: "halves example" }, h("pre", { tabindex: 0 }, letter.body), error);
}
