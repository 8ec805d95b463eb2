// Opens dialogs, and sends their forms.

import { describeFailure } from "./api.js";
import { $, $$, on, setBusy } from "./dom.js";
import { tell } from "./messages.js";
import { refresh } from "./refresh.js";

const preparations = new Map();
let opener;

export const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
export const localZone = () => Intl.DateTimeFormat().resolvedOptions().timeZone;

/** The form's fields that are not blank, without spaces around them. */
export function filledFields(form) {
  const fields = [...new FormData(form)].map(([name, value]) => [name, value.trim()]);
  return Object.fromEntries(fields.filter(([, value]) => value));
}

/**
 * Gives the form in the dialog `id` its behaviour.
 *
 * `prepare` runs each time that the dialog opens. `send` returns the message for its success, or
 * nothing if it has gone to another page. An error that it throws may have a `link` to show.
 */
export function defineForm(id, { prepare, send }) {
  preparations.set(id, prepare);
  on("submit", `#${id} form`, async (form, event) => {
    event.preventDefault();
    const [problem, button] = [$("[role=alert]", form), $(".primary", form)];
    if (button.ariaBusy) return;
    setBusy(button, true);
    problem.hidden = true;
    try {
      const message = await send(form);
      if (!message) return;
      form.closest("dialog").close();
      tell(message);
      setBusy(opener, true); // Until the refresh, the form would open with the old values.
      await refresh(opener);
    } catch (error) {
      problem.replaceChildren(describeFailure(error), " ", error.link ?? "");
      problem.hidden = false;
      problem.scrollIntoView({ block: "nearest" });
      if (!form.closest("dialog").open) tell(problem.textContent, "failed");
    }
    setBusy(button, false);
  });
}

on("click", "[data-open]", (button) => {
  if (button.ariaBusy) return;
  const dialog = document.getElementById(button.dataset.open);
  const form = $("form", dialog);
  opener = button;
  form.reset();
  $("[role=alert]", form)?.setAttribute("hidden", "");
  preparations.get(dialog.id)?.(form, button);
  dialog.showModal();
});

on("click", "[data-close]", (button) => button.closest("dialog").close());

addEventListener("pageshow", ({ persisted }) => {
  if (persisted) {
    for (const dialog of $$("dialog[open]")) dialog.close();
    for (const button of $$("[aria-busy]")) setBusy(button, false);
  } else if (location.hash === "#edit") {
    history.replaceState(null, "", location.pathname);
    $("[data-open=edit]")?.click();
  }
});
