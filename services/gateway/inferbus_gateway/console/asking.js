// The dialog that asks before an action, and the notice that says what came of it.

import { Component, button, h, problem, render, withCode } from "./dom.js";
import { refresh } from "./live.js";

const NOTICE_MS = 15_000;
const place = document.getElementById("asking");
let noticeEnds;

export function notify(words, { lasts = false } = {}) {
  const notice = document.getElementById("notice");
  render(withCode(words), notice);
  clearTimeout(noticeEnds);
  if (!lasts) noticeEnds = setTimeout(() => render(null, notice), NOTICE_MS);
}

// `act` is given the fields' values. If it fails, the dialog stays open and says why.
export const confirmThen = (question, act) => render(h(Question, { ...question, act }), place);
export const closeDialog = () => place.querySelector("dialog")?.close();

class Question extends Component {
  state = {};

  componentDidMount() {
    this.dialog.showModal();
  }

  submit = async (event) => {
    event.preventDefault();
    if (this.isWaiting) return;
    const { dialog, props } = this;
    this.isWaiting = true;
    this.setState({ error: null });
    try {
      const done = await props.act(Object.fromEntries(new FormData(event.target)));
      notify([done.message, ...done.warnings.map((warning) => `Warning: ${warning}.`)].join(" "));
      dialog.close();
    } catch (error) {
      const message = error.status ? error.message : `${error.message} It may act all the same, so look before you try again.`;
      if (dialog.open) this.setState({ error: { message } });
      else notify(`“${props.verb}” has failed: ${message}`, { lasts: true });
    }
    this.isWaiting = false;
    refresh();
  };

  closed = () => {
    if (this.isWaiting) notify(`“${this.props.verb}” has been sent, and is still under way.`, { lasts: true });
    render(null, place);
  };

  // What the gateway has been sent cannot be called back, so there is no Cancel while it waits.
  render({ title, words, fields, verb }, { error }) {
    const disabled = Boolean(this.isWaiting);
    const waiting = h("p", { class: "reason warn" }, "It has been sent, and cannot be called back. ", button("Wait in the background", closeDialog));
    const actions = h("div", { class: "actions" }, button("Cancel", closeDialog, { disabled }), h("button", { class: "primary", disabled }, verb));
    const outcome = h("div", { role: "alert" }, disabled ? waiting : error && problem(error));
    const form = h("form", { onSubmit: this.submit }, h("h2", { id: "question" }, title), h("p", {}, words), fields, actions, outcome);
    return h("dialog", { "aria-labelledby": "question", onClose: this.closed, ref: (node) => void (this.dialog = node) }, form);
  }
}
