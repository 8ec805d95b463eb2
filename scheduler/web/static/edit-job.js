// The form that edits a job or a schedule. It sends only what the user has changed.

import { Typed, post, toJson } from "./api.js";
import { defineForm, filledFields } from "./dialogs.js";
import { $, $$, on } from "./dom.js";
import { followZone, showPreview } from "./preview.js";

function isChanged(field) {
  if (field.options) return !field.selectedOptions[0].defaultSelected;
  return field.type === "checkbox" ? field.checked !== field.defaultChecked : field.value !== field.defaultValue;
}

/** An option as the API takes it. A blank field clears the option. */
function optionOf(field) {
  if (field.name === "skip_days") {
    // The ticked weekdays and the text with the dates are one option.
    const days = new FormData(field.form).getAll(field.name).filter((text) => text.trim());
    return days.length ? days : null;
  }
  const text = field.value.trim();
  if (!text) return null;
  if (field.name === "retry") return new Typed(text, "The retry policy");
  return /^-?\d+(\.\d+)?$/.test(text) ? Number(text) : text;
}

/** The changed arguments and the added ones, as one JSON object. Undefined if there are none. */
function changedArguments(form) {
  const members = $$("[data-argument]", form).filter(isChanged).map((field) => {
    const name = field.dataset.argument;
    return `${toJson(name)}:${new Typed(field.value, `The argument ${name}`).text}`;
  });
  const more = new Typed(filledFields(form).more ?? "{}", "The text of the other arguments");
  if (more.value?.constructor !== Object) throw new Error('Give other arguments as an object, such as {"n": 1}.');
  if (Object.keys(more.value).length) members.push(more.text.slice(1, -1));
  return members.length ? new Typed(`{${members}}`) : undefined;
}

async function showZone() {
  const zone = $("#schedule [name=timezone]");
  if (zone) await followZone(zone, $("#schedule [name=every]").value.trim(), zone.defaultValue);
}

async function preview() {
  if (!$("#ticks")) return;
  await showZone();
  const options = Object.fromEntries($$("#schedule [name]").map((field) => [field.name, optionOf(field)]));
  return showPreview($("#ticks"), { ...JSON.parse($("#ticks").dataset.schedule), ...options });
}

defineForm("edit", {
  prepare: preview,
  async send(form) {
    await showZone();
    const options = $$("[data-options] [name]", form).filter(isChanged).map((field) => [field.name, optionOf(field)]);
    const data = changedArguments(form);
    const changes = { ...Object.fromEntries(options), ...(data && { data }) };
    const names = Object.keys(changes).map((name) => (name === "data" ? "arguments" : name.replace("_", " ")));
    if (!names.length) return "Nothing was edited, so nothing was saved.";
    const restart = Boolean(form.elements.restart?.checked);
    const { changed } = await post("jobs/update", { id: $("#job").dataset.id, changes, restart });
    if (!changed) throw new Error("Nothing was saved: the job has these values already, or it has ended or been removed.");
    return `Saved: ${names.join(", ")}.`;
  },
});

on("input", "#schedule", preview);
