// The jobs of the Batches API, with their progress.

import { call } from "./api.js";
import { confirmThen } from "./asking.js";
import { badge, button, empty, h, number, problem, table, time } from "./dom.js";
import { live } from "./live.js";

const TONES = { completed: "good", in_progress: "good", failed: "bad", expired: "bad" };
const CANCELLABLE = ["validating", "in_progress", "finalizing"];
const HEADINGS = ["Job", "Model", "Token", "Created", "Status", "Progress", "Time left", "Action"];

export function jobsPage() {
  const nothing = empty("There are no jobs. OpenAI's clients start one with ", h("code", {}, "batches.create"), ".");
  const list = live("api/jobs", ({ jobs }) => (jobs.length ? table(HEADINGS, jobs.map(row)) : nothing));
  return [h("h1", {}, "Batch jobs"), h("div", { class: "jobs" }, list)];
}

function row(job) {
  const { total, completed, failed } = job.request_counts;
  const error = job.errors?.data[0];
  const status = [
    badge(job.status.replace("_", " "), TONES[job.status] ?? "warn"),
    error && problem({ message: `${error.line ? `Line ${error.line}: ` : ""}${error.message}` }),
    job.problem && problem({ message: job.problem }),
    job.is_unattended && h("p", { class: "reason" }, "It is waiting for a batch worker."),
  ];
  const counts = `${number(completed + failed)} of ${number(total)}${failed ? `, ${number(failed)} failed` : ""}`;
  const bar = h("progress", { max: total, value: completed + failed, "aria-label": "Lines done" });
  const cancel = CANCELLABLE.includes(job.status) ? button("Cancel job", () => askToCancel(job)) : "–";
  const id = h("span", { class: "id", key: job.id }, job.id);
  const progress = total ? h("div", {}, bar, h("div", {}, counts)) : "–";
  return [id, job.model ?? "–", job.owner || "–", time(job.created_at * 1000), h("div", {}, status), progress, duration(job.seconds_left), cancel];
}

function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds < 90) return `${seconds} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${number(seconds / 3600)} h`;
}

function askToCancel(job) {
  const words = "What is finished stays in its output file, and the other lines go to its error file.";
  confirmThen({ title: "Cancel this job?", words, verb: "Stop the job" }, () => call(`api/jobs/${encodeURIComponent(job.id)}/cancel`, {}));
}
