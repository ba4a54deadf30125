// Keeps a part of the page supplied with the latest answer of one route.

import { call } from "./api.js";
import { Component, empty, h, problem } from "./dom.js";

const PATIENCE_SECONDS = 25;
const shown = new Set();

// Its `view` is given the last `answer`, the `error` since then if any, and whether the answer `isStale`.
export class Polled extends Component {
  state = {};

  componentDidMount() {
    shown.add(this);
    this.expectAnswer();
    this.ask();
  }

  componentDidUpdate({ path }) {
    if (path !== this.props.path) this.ask();
  }

  componentWillUnmount() {
    shown.delete(this);
    clearTimeout(this.next);
    clearTimeout(this.overdue);
  }

  expectAnswer() {
    clearTimeout(this.overdue);
    if (this.props.staleMs) this.overdue = setTimeout(() => this.setState({ isStale: true }), this.props.staleMs);
  }

  async ask() {
    if (this.isAsking || document.hidden) return;
    const { path, body, everyMs = 2000, seconds = PATIENCE_SECONDS, restFactor = 0, isFinal } = this.props;
    const began = performance.now();
    clearTimeout(this.next);
    this.isAsking = true;
    const news = await call(path, body, seconds).then(
      (answer) => ({ answer, error: null, isStale: false }),
      (error) => ({ error }),
    );
    this.isAsking = false;
    if (!shown.has(this)) return;
    if (path !== this.props.path) return this.ask();
    this.setState(news);
    if (news.error) this.props.onError?.(news.error);
    else this.expectAnswer();
    const restMs = news.error ? 2000 : Math.max(everyMs, restFactor * (performance.now() - began));
    if (news.error || !isFinal?.(news.answer)) this.next = setTimeout(() => this.ask(), restMs);
  }

  render({ view }, state) {
    return view(state);
  }
}

// Shows the view of a route's answer. An answer that took long is asked for less often, to spare the gateway.
export function live(path, view, options = {}) {
  const whole = ({ answer, error }) => [error && problem(error), answer ? view(answer) : !error && empty("Loading…")];
  return h(Polled, { key: path, path, view: whole, restFactor: 3, ...options });
}

export function refresh() {
  for (const each of shown) each.ask();
}

document.addEventListener("visibilitychange", refresh);
