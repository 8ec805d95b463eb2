// Tells the user what happened, and asks before an action.

import { $, on, recall, remember } from "./dom.js";

let timer;

/** Good news goes away by itself. A `tone` of "warn" or "failed" stays until it is dismissed. */
export function tell(text, tone = "") {
  clearTimeout(timer);
  $("#message").textContent = text;
  $("#toast").className = tone;
  if (text && !tone) timer = setTimeout(() => tell(""), 6000);
}

export const tellOnNextPage = (text) => remember("message", text);

/** Resolves to whether the user said yes. `details` are paragraphs, and empty ones are left out. */
export async function ask(verb, what, ...details) {
  const dialog = $("#confirm");
  // Two counts may end together, and a question must not change while it is being answered.
  if ($("#confirm[open], #working[open]")) return false;
  const paragraph = (textContent) => Object.assign(document.createElement("p"), { textContent });
  $("#question").textContent = `${verb} ${what}?`;
  $("#consequence").replaceChildren(...details.filter(Boolean).map(paragraph));
  $("#yes").textContent = `Yes, ${verb.toLowerCase()}`;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

on("click", "#dismiss", () => tell(""));

addEventListener("pageshow", () => {
  tell(recall("message") ?? "");
  remember("message", "");
});
