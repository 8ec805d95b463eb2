// Buttons with a `data-action`, which is a path of the API.
//
// `data-target` has the selectors. `data-scope` says which jobs: "ticked" rows, all that are
// "matching" the selectors, or else the one job `data-id`.

import { describeFailure, get, post } from "./api.js";
import { readIds, sendInBatches } from "./batches.js";
import { $, base, jobs, number, on, recall, remember, setBusy, sleep } from "./dom.js";
import { ask, tell, tellOnNextPage } from "./messages.js";
import { refresh } from "./refresh.js";
import { tickAll, tickedIds, wantsAllThatMatch } from "./selection.js";
import { JOB_ACTIONS, SWITCHES, describeOutcome } from "./wording.js";

/** A button stays busy this long, so that a second press cannot reach the one that replaces it. */
const MIN_BUSY_MILLISECONDS = 500;

async function flipSwitch({ action }, target) {
  const { changed } = await post(action, target);
  tell(SWITCHES[action](target)[changed ? 0 : 1]);
}

/** The change has been made, so a count that fails must not hide it. */
const countRunning = (id) => get("count", { id, state: "running" }).then(({ count }) => count, () => 0);

/** A schedule whose last tick failed is among the jobs with an error, which is easy to overlook. */
async function describeSchedules(target) {
  const { count } = await get("count", { ...target, recurring: true });
  return count > 0 && `Among them ${count === 1 ? "is 1 schedule" : `are ${number(count)} schedules`}.`;
}

/** Returns false if the page needs no refresh: the user said no, or is sent to another page. */
async function changeJobs({ action, scope, id, filter, note }, target, verb) {
  const matching = scope === "matching" || (scope === "ticked" && wantsAllThatMatch());
  const ids = matching ? await readIds(target) : id ? [id] : tickedIds();
  if (!ids.length) return tell("No job matches any more, so nothing was changed.", "warn");
  const { warning, interrupts } = JOB_ACTIONS[action];
  const what = id ? "this job" : jobs(ids.length);
  const counted = matching && `These are all the ${filter}. Jobs that come after this count are left alone.`;
  const schedules = matching && !target.recurring && (await describeSchedules(target));
  if ((counted || warning || note) && !(await ask(verb, what, counted, schedules, warning, note))) return false;

  const outcome = await sendInBatches(action, `${verb}: ${what}`, target, ids);
  if (interrupts && outcome.changed && !matching) outcome.stopping = await countRunning(ids);
  const [text, tone] = describeOutcome(action, ids.length, outcome);
  if (action === "jobs/remove" && $("#job") && !outcome.error) {
    tellOnNextPage(text);
    location.replace(recall("list") ?? `${base}/jobs`);
    return false;
  }
  tell(text, tone);
  if (scope === "ticked" && !outcome.error) tickAll(false);
}

on("click", "[data-action]", async (button) => {
  if ($("[aria-busy]", button.parentElement)) return;
  const { dataset } = button;
  const change = dataset.action in SWITCHES ? flipSwitch : changeJobs;
  const pause = sleep(MIN_BUSY_MILLISECONDS);
  setBusy(button, true);
  try {
    if ((await change(dataset, JSON.parse(dataset.target), button.textContent)) === false) return setBusy(button, false);
  } catch (error) {
    tell(describeFailure(error), "failed");
  }
  await pause;
  await refresh(button);
});

// The second click of a double click may land on another button, such as the Yes of a question.
function ignoreRepeats(event) {
  const repeated = event.type === "click" ? event.detail > 1 : event.repeat && event.key === "Enter";
  if (!repeated || !event.target.closest("button")) return;
  event.preventDefault();
  event.stopPropagation();
}
for (const type of ["click", "keydown"]) document.addEventListener(type, ignoreRepeats, { capture: true });

// Where to return to after a job is removed from its own page.
addEventListener("pageshow", () => location.pathname.startsWith(`${base}/jobs/`) || remember("list", location.href));
