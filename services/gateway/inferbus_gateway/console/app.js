// Picks the page, and keeps it supplied with the status of every name.

import { call, session } from "./api.js";
import { remember } from "./charts.js";
import { fill, h, problem, time } from "./dom.js";
import { fleetsPage } from "./fleets.js";
import { jobsPage } from "./jobs.js";
import { modelPage } from "./model.js";
import { overviewPage } from "./overview.js";
import { requestPage } from "./request.js";

const POLL_MS = 2000;
const main = document.querySelector("main");
const connection = document.getElementById("connection");
let page, status;

function show() {
  const [, kind, rest = ""] = location.hash.split("/");
  const argument = decodeURIComponent(rest);
  page = ({ models: modelPage, requests: requestPage, fleets: fleetsPage, jobs: jobsPage }[kind] ?? overviewPage)(argument);
  document.title = `${argument || ({ fleets: "Fleets", jobs: "Jobs" }[kind] ?? "Models")} · inferbus`;
  fill(main, page.node);
  if (status) page.update?.(status);
}

function askForToken(error) {
  if (page?.isSignIn) return;
  const input = h("input", { type: "password", required: true, autocomplete: "current-password", pattern: "\\s*[!-~]+\\s*" });
  const onsubmit = (event) => {
    event.preventDefault();
    session.token = input.value.trim();
    show();
  };
  const refused = session.token && problem(error.status === 401 ? { message: "That token is not known." } : error);
  page = { isSignIn: true };
  status = undefined;
  const fields = [h("label", {}, "An operator's token", input), refused, h("button", { class: "primary" }, "Sign in")];
  fill(main, h("form", { class: "card sign-in", onsubmit }, h("h1", {}, "Sign in"), fields));
  input.focus();
}

async function poll() {
  let lost = "";
  try {
    if (!document.hidden && !page.isSignIn) {
      remember((status = await call("api/status", undefined, 25)));
      page.update?.(status);
    }
  } catch (error) {
    if (error.status === 401 || (error.status === 403 && session.token)) askForToken(error);
    else lost = `Connection lost: ${error.message.replace(/\.?$/, ".")} ${status ? `This page is as of ${time(status.at_ms)}.` : ""} Trying again…`;
  }
  if (connection.textContent !== lost) connection.textContent = lost;
  connection.hidden = !lost;
  main.classList.toggle("stale", Boolean(lost));
  setTimeout(poll, status || lost ? POLL_MS : 200);
}

document.getElementById("search").addEventListener("submit", (event) => {
  event.preventDefault();
  const wanted = `#/requests/${encodeURIComponent(new FormData(event.target).get("id").trim())}`;
  if (location.hash === wanted) show();
  else location.hash = wanted;
});
addEventListener("hashchange", () => {
  show();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
show();
poll();
