// The form that adds a job or a schedule.

import { Typed, get, post } from "./api.js";
import { defineForm, filledFields, localZone, randomKey } from "./dialogs.js";
import { $, base, on } from "./dom.js";
import { ask, tellOnNextPage } from "./messages.js";
import { followZone, showPreview } from "./preview.js";

/** The same for every press until the form opens again, so that a repeated request adds one job. */
let idempotencyKey;

function showZone(form) {
  const { kind, when } = filledFields(form);
  return followZone(form.elements.timezone, kind === "every" && when, localZone());
}

async function showTiming(form) {
  const kind = form.elements.kind.value;
  $("#timing").hidden = $("#timing").disabled = kind === "now";
  form.elements.when.placeholder = kind === "every" ? "5 minutes, or 0 3 * * *" : "tomorrow at 9am";
  $("#new-preview").hidden = kind !== "every";
  await showZone(form);
  const { when, timezone } = filledFields(form);
  showPreview($("#new-preview ol"), kind === "every" ? { every: when, timezone, count: 3 } : {});
}

async function suggestNames() {
  const [stats, workers] = await Promise.all([get("stats"), get("workers")]);
  const names = new Set([...Object.keys(stats.names), ...workers.flatMap((worker) => worker.names)]);
  $("#known-names").replaceChildren(...[...names].sort().map((name) => new Option(name)));
}

function nothingAdded(reason, textContent, path) {
  const link = Object.assign(document.createElement("a"), { textContent, href: base + path });
  return Object.assign(new Error(`Nothing was added: ${reason}`), { link });
}

async function addJob(body) {
  const job = await post("jobs", body, { "idempotency-key": idempotencyKey });
  if (job.created) return [job, "Added the job."];
  throw nothingAdded(`a job with this name and key exists (${job.state}).`, "Open it", `/jobs/${job.id}`);
}

async function addSchedule(body) {
  try {
    return [await post("schedules", { ...body, if_exists: "refuse" }), "Added the schedule."];
  } catch (error) {
    if (error.status !== 409) throw error;
  }
  const { jobs } = await get("jobs", { name: body.name, key: body.key, recurring: true, limit: 1000 });
  const old = jobs.find((job) => (job.key || undefined) === body.key);
  if (!old) throw new Error("Nothing was added: the name and key are in use.");
  if (old.in_code) throw nothingAdded("the code declares this schedule, so change it there.", "Open it", `/jobs/${old.id}`);
  const exists = `A schedule with this name and key exists. It repeats by “${old.every}” in ${old.timezone}.`;
  const loss = "Replacing it drops its arguments and all options that this form does not give. To keep them, go back and edit it.";
  if (await ask("Replace", "the schedule", exists, loss)) return [await post("schedules", body), "Replaced the schedule."];
  throw nothingAdded("a schedule with this name and key exists.", "Edit it", `/jobs/${old.id}#edit`);
}

defineForm("create", {
  prepare(form) {
    form.elements.timezone.value = localZone();
    idempotencyKey = randomKey();
    showTiming(form);
    suggestNames().catch(() => {}); // The form works without suggestions.
  },
  async send(form) {
    await showZone(form);
    const { kind, when, data = "{}", ...fields } = filledFields(form);
    const body = { ...fields, [kind]: when, data: new Typed(data, "The text of the arguments") };
    const [job, message] = await (kind === "every" ? addSchedule : addJob)(body);
    tellOnNextPage(message);
    location.assign(`${base}/jobs/${job.id}`);
  },
});

on("input", "#create form", showTiming);
