// The filter form. Its controls show the filter of the address, or say that they are not applied.

import { $, on, recall, remember } from "./dom.js";

const form = $("form.filters");
let byKeyboard = false;

/** Drops what was entered and not applied. */
export const showFilterInForce = () => form?.reset();

on("input", ".filters", () => form.classList.add("edited"));
on("reset", ".filters", () => form.classList.remove("edited"));
on("pointerdown", ".filters", () => (byKeyboard = false));

on("keydown", ".filters select", (_, event) => {
  byKeyboard = true;
  if (event.key !== "Enter") return;
  event.preventDefault();
  form.requestSubmit();
});

// Each arrow key changes a closed list, so a keyboard applies its choice with Enter.
on("change", ".filters select", () => byKeyboard || form.requestSubmit());
on("change", ".filters [type=checkbox]", () => form.requestSubmit());
on("submit", ".filters", () => remember("focus", document.activeElement.name ?? ""));

addEventListener("pageshow", () => {
  showFilterInForce(); // Back restores the controls as they were left, with the next page's filter.
  form?.elements[recall("focus")]?.focus();
  remember("focus", "");
});
