// What is said before and after each action.

import { jobs, number } from "./dom.js";

/** `skips` says which jobs the action leaves alone. An action with a `warning` always asks first. */
export const JOB_ACTIONS = {
  "jobs/retry": { done: "Retried", skips: "Retry applies to failed and cancelled jobs whose unique key is free, and to a failed tick." },
  "jobs/rerun": {
    done: "Queued another run of",
    skips: "Run again applies to succeeded jobs whose unique key is free.",
    warning: "The work is done once more. Jobs that waited for it do not run again.",
  },
  "jobs/run-now": { done: "Asked to run", skips: "Run now skips jobs that are due already, disabled, running, ended or waiting for others." },
  "jobs/disable": { done: "Disabled", skips: "Disable applies to unfinished jobs that are enabled." },
  "jobs/enable": { done: "Enabled", skips: "Enable applies to disabled jobs." },
  "jobs/cancel": {
    done: "Cancelled",
    skips: "Cancel applies to unfinished jobs.",
    warning: "A run in progress is asked to stop, and a schedule ends.",
    interrupts: true,
  },
  "jobs/remove": {
    done: "Removed",
    skips: "A job may have been removed already.",
    warning: "Removed jobs cannot be brought back. A run in progress is asked to stop first.",
    interrupts: true,
  },
};

/** What to say when the action changed something, and when it did not. */
export const SWITCHES = {
  "names/pause": ({ name }) => [`Paused ${name}. Its running jobs finish.`, `${name} was paused already.`],
  "names/resume": ({ name }) => [`Resumed ${name}.`, `${name} was not paused.`],
  "names/clear-override": ({ name }) => [`The code's limits apply to ${name} again.`, `${name} had no override.`],
  "workers/pause": () => ["Paused the worker. Its running jobs finish.", "The worker was paused already."],
  "workers/resume": () => ["Resumed the worker.", "The worker was not paused."],
};

/** The text and the tone of the message about the outcome of `sendInBatches` for `total` jobs. */
export function describeOutcome(action, total, { sent, changed, reasons, error, uncertain = 0, stopping }) {
  const { done, skips } = JOB_ACTIONS[action];
  const explained = reasons?.length > 0;
  const untouched = total - sent - uncertain;
  const sentences = [
    changed > 0 && `${done} ${changed < total ? `${number(changed)} of ` : ""}${jobs(total)}.`,
    stopping > 0 && `Still stopping: ${jobs(stopping)}.`,
    !changed && !uncertain && "Nothing was changed.",
    changed < sent && !explained && skips,
    changed < sent && total > 1 && "Jobs that no longer match are left alone.",
    explained && reasons.join(" "),
    uncertain > 0 && `It is not known whether ${jobs(uncertain)}${changed ? " more" : ""} changed.`,
    untouched > 0 && untouched < total && `It stopped before the last ${jobs(untouched)}.`,
    error?.message,
  ];
  return [sentences.filter(Boolean).join(" "), error ? "failed" : changed < total ? "warn" : ""];
}
