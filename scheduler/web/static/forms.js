// The short forms: to move a run, to send a signal, and to override limits.

import { Typed, get, post } from "./api.js";
import { defineForm, filledFields, localZone, randomKey } from "./dialogs.js";
import { $ } from "./dom.js";

defineForm("move", {
  prepare: (form) => (form.elements.timezone.value ||= localZone()),
  async send(form) {
    const { changed } = await post("jobs/reschedule", { id: $("#job").dataset.id, ...filledFields(form) });
    if (!changed) throw new Error("Nothing was moved: the job has ended meanwhile, or waits for a signal or a join.");
    return "Moved the next run.";
  },
});

defineForm("signal", {
  // Each opening gets its own `once`, so it sends one signal however often it is submitted.
  prepare({ elements }, button) {
    elements.signal.value = button.dataset.signal;
    elements.once.value = randomKey();
  },
  async send(form) {
    const { signal, payload = "null", once } = filledFields(form);
    const { id } = $("#job").dataset;
    const { changed } = await post("jobs/signal", { id, signal, once, payload: new Typed(payload, "The payload") });
    if (changed) return `Sent the signal “${signal}”.`;
    const { state } = await get(`jobs/${id}`);
    if (state === "succeeded" || state === "cancelled") throw new Error(`Nothing was sent now: the job has ended (${state}).`);
    return `The job already has the signal “${signal}” from this form.`;
  },
});

defineForm("override", {
  async send(form) {
    const { concurrency, global_limit, rate_limit } = filledFields(form);
    const limits = { concurrency: concurrency && +concurrency, global_limit: global_limit && +global_limit, rate_limit };
    await post("names/override", { name: form.elements.name.value, ...limits });
    return "Saved the override. Workers apply it at their next poll.";
  },
});
