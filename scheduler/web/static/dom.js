// Small helpers that every module uses.

export const base = document.documentElement.dataset.base;
export const $ = (selector, within = document) => within.querySelector(selector);
export const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];
export const number = (count) => count.toLocaleString("en");
export const jobs = (count) => `${number(count)} ${count === 1 ? "job" : "jobs"}`;
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Handles an event on any element that matches `selector`, also one that a refresh adds later. */
export function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) handle(element, event);
  });
}

/** Reads and writes values that last as long as the tab, apart from those of other dashboards. */
export const recall = (name) => sessionStorage.getItem(`scheduler${base}:${name}`);
export const remember = (name, value) => sessionStorage.setItem(`scheduler${base}:${name}`, value);

/** A busy button ignores presses. It is not `disabled`, because that would take its focus away. */
export function setBusy(button, busy) {
  button.ariaBusy = button.ariaDisabled = busy ? "true" : null;
}
