// A name's dead letters that have not been replayed, grouped by their cause.

import { about, call } from "./api.js";
import { confirmThen } from "./asking.js";
import { Component, badge, button, empty, h, number, quiet, requestLink, select, time } from "./dom.js";
import { live } from "./live.js";

const SHOWN = 20;
const SPANS = [["1h", "The last hour"], ["1d", "The last day"], ["", "All that are kept"]];
const READING = { everyMs: 3000, seconds: 120 };

export class Failures extends Component {
  state = { since: "1h" };

  render({ name }, { since }) {
    const query = since && `?since=${since}`;
    const list = (causes) => {
      if (!causes.length) return empty("No failure of this time is still open.");
      const key = (cause) => `${cause.code} ${cause.stage} ${cause.varies ? cause.first_ms : cause.message}`;
      const more = causes.length > SHOWN && empty(`There are ${number(causes.length - SHOWN)} rarer causes, which `, h("code", {}, "inferbus errors --json"), " lists.");
      return [causes.slice(0, SHOWN).map((cause) => h(Group, { key: key(cause), name, cause, query })), more];
    };
    const title = h("div", { class: "title" }, h("h2", {}, "Open failures"), select("Failures of", SPANS, since, (since) => this.setState({ since })));
    return h("section", {}, title, live(about(name, `failures${query}`), list, READING));
  }
}

class Group extends Component {
  state = { isOpen: false };

  render({ name, cause, query }, { isOpen }) {
    const replay = () => {
      const words = `The requests that failed with “${cause.message}” are sent again, with their ids. There are ${number(cause.count)} now.`;
      confirmThen({ title: "Replay these requests?", words, verb: "Replay" }, () => call(about(name, `failures/replay${query}`), cause, 3600));
    };
    const list = (letters) => [letters.map(example), cause.count > letters.length && empty(`These are the latest ${letters.length}.`)];
    const examples = isOpen && live(about(name, `failures/examples${query}`), list, { ...READING, body: cause });
    const where = cause.stage && cause.stage !== name ? ` at ${cause.stage}` : "";
    const summary = h("summary", {}, h("strong", {}, `${number(cause.count)} ×`), " ", badge(cause.code + where, "bad"), " ", cause.message);
    const title = h("div", { class: "title" }, quiet(`First ${time(cause.first_ms)}, last ${time(cause.last_ms)}`), cause.code && button("Replay this group", replay));
    return h("details", { class: "card", onToggle: ({ target }) => this.setState({ isOpen: target.open }) }, summary, title, examples);
  }
}

function example(letter) {
  const error = h("div", {}, requestLink(letter.id), h("p", {}, letter.message), quiet(time(letter.failed_ms)));
  return h("div", { class: "halves example", key: `${letter.id} ${letter.failed_ms}` }, h("pre", { tabindex: 0 }, letter.body), error);
}
