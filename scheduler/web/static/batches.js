// Changes many jobs: counts them first, then sends their ids a batch at a time.

import { Typed, get, post } from "./api.js";
import { $, number } from "./dom.js";

const BATCH = 2000;

/** The ids of all the jobs that match now. Jobs that come later are not among them. */
export async function readIds(selection) {
  let ids = [];
  let after_id;
  do {
    const page = await get("ids", { ...selection, after_id });
    ids = ids.concat(page.ids);
    after_id = page.next_id;
  } while (after_id);
  return ids;
}

function showProgress(title, sent, total) {
  $("#working-title").textContent = title;
  Object.assign($("#working progress"), { value: sent, max: total });
  $("#working-count").textContent = `${number(sent)} of ${number(total)}`;
}

/**
 * Applies an action to those of `ids` that still match `selection`. Closing the dialog stops it.
 *
 * Returns how many ids were `sent` and how many jobs `changed`. If a batch failed, it also returns
 * the `error`, and how many jobs are `uncertain` because that batch may have been applied.
 */
export async function sendInBatches(action, title, selection, ids) {
  const outcome = { sent: 0, changed: 0 };
  const meta = selection.meta && new Typed(selection.meta); // It is text in the address.
  const dialog = ids.length > BATCH ? $("#working") : null;
  dialog?.showModal();
  do {
    if (dialog) showProgress(title, outcome.sent, ids.length);
    const batch = ids.slice(outcome.sent, outcome.sent + BATCH);
    try {
      const { changed, reasons } = await post(action, { ...selection, meta, ids: batch });
      Object.assign(outcome, { reasons, sent: outcome.sent + batch.length, changed: outcome.changed + changed });
    } catch (error) {
      Object.assign(outcome, { error, uncertain: error.uncertain ? batch.length : 0 });
    }
  } while (!outcome.error && outcome.sent < ids.length && dialog.open);
  dialog?.close();
  return outcome;
}

addEventListener("beforeunload", (event) => $("#working[open]") && event.preventDefault());
