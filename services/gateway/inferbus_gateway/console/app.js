// Signs the operator in, picks the page, and keeps it supplied with the status of every name.

import { session } from "./api.js";
import { closeDialog, notify } from "./asking.js";
import { Component, button, h, problem, quiet, render, requestHash, sentence, time, withCode } from "./dom.js";
import { fleetsPage } from "./fleets.js";
import { jobsPage } from "./jobs.js";
import { Polled, refresh } from "./live.js";
import { modelPage } from "./model.js";
import { overviewPage } from "./overview.js";
import { requestPage } from "./request.js";

const STALE_MS = 7000;

// Returns the page that the address names, with its title and its argument.
function route() {
  const [, kind, ...rest] = location.hash.split("/");
  const argument = decoded(rest.join("/"));
  if (kind === "models" && argument) return [modelPage, argument, argument];
  if (kind === "requests" && argument) return [requestPage, argument, argument];
  if (kind === "fleets") return [fleetsPage, "Fleets"];
  return kind === "jobs" ? [jobsPage, "Jobs"] : [overviewPage, "Models"];
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // it was typed with a bare %
  }
}

class App extends Component {
  state = { isSignedOut: false, refusal: "", span: "24h" };

  componentDidMount() {
    session.onRefused = (why) => this.signOut(session.token && why);
    addEventListener("hashchange", () => {
      closeDialog();
      this.setState({}, () => document.querySelector("main").focus({ preventScroll: true }));
      scrollTo(0, 0);
    });
  }

  signOut(refusal = "") {
    if (this.state.isSignedOut) return;
    session.token = "";
    closeDialog();
    this.setState({ isSignedOut: true, refusal }, () => document.querySelector(".sign-in input").focus());
  }

  signIn = (event) => {
    event.preventDefault();
    session.token = new FormData(event.target).get("token").trim();
    this.setState({ isSignedOut: false });
  };

  render(_, { isSignedOut, refusal }) {
    if (isSignedOut) return [h("header", {}, brand()), h("main", { tabindex: -1 }, signInForm(refusal, this.signIn))];
    const onError = (error) => error.status === 403 && session.token && this.signOut(error.message);
    const view = ({ answer }) => session.token && h("span", {}, answer && quiet(`Signed in as ${answer.name} `), button("Sign out", () => this.signOut()));
    const operator = h(Polled, { path: "api/operator", view, isFinal: () => true });
    return [header(operator), h(Polled, { path: "api/status", staleMs: STALE_MS, onError, view: (state) => this.page(state) })];
  }

  page({ answer: status, error, isStale }) {
    const [page, title, argument] = route();
    document.title = `${title} · inferbus`;
    const cause = error ? sentence(error.message) : isStale && "The gateway has not answered for some seconds.";
    const age = status ? `This page is stale, as of ${time(status.at_ms)}. ` : "";
    const heading = error ? "Connection lost: " : "";
    const alert = cause && h("p", { id: "connection", role: "alert" }, heading, withCode(cause), ` ${age}Trying again…`);
    const models = status?.models.map((model) => (cause ? { ...model, state: "stale" } : model));
    const span = { value: this.state.span, choose: (span) => this.setState({ span }) };
    const content = h(page, { key: location.hash, argument, span, status: status && { ...status, models } });
    return [alert, h("main", { tabindex: -1, class: cause && status ? "stale" : null }, content)];
  }
}

const brand = () => h("a", { class: "brand", href: "#/" }, h("img", { src: "console/icon.svg", alt: "", width: 22, height: 22 }), "inferbus");

function header(operator) {
  const links = [["#/", "Models"], ["#/jobs", "Jobs"], ["#/fleets", "Fleets"]].map(([href, words]) => h("a", { href }, words));
  const input = h("input", { name: "id", type: "search", "aria-label": "Request id", placeholder: "Find a request by its id", required: true });
  const form = h("form", { role: "search", onSubmit: search }, input, h("button", {}, "Find"));
  return h("header", {}, brand(), h("nav", { "aria-label": "Pages" }, links), form, operator);
}

function search(event) {
  event.preventDefault();
  const id = new FormData(event.target).get("id").trim();
  if (!id) notify("Enter a request's id to find it.");
  else if (location.hash === requestHash(id)) refresh();
  else location.hash = requestHash(id);
}

function signInForm(refusal, onSubmit) {
  const input = h("input", { name: "token", type: "password", required: true, autocomplete: "current-password", pattern: "\\s*[!-~]+\\s*" });
  const fields = [h("label", {}, "An operator's token", input), refusal && problem({ message: refusal }), h("button", { class: "primary" }, "Sign in")];
  return h("form", { class: "card sign-in", onSubmit }, h("h1", {}, "Sign in"), fields);
}

render(h(App), document.getElementById("app"));
