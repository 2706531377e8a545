// Questions that the user must answer before anything else happens.

import { button, h } from "./dom.js";

let latest = Promise.resolve();

/**
 * Show `build(answer)` until it calls `answer`, and resolve to that value, or to undefined on
 * Escape. Dialogs open one after another, and the focus returns to where it was.
 */
export function showDialog(title, build) {
  const shown = latest.then(
    () =>
      new Promise((resolve) => {
        const dialog = h("dialog", { ariaLabel: title }, h("h2", {}, title));
        const answer = (value) => {
          dialog.close();
          dialog.remove();
          resolve(value);
        };
        dialog.onclose = () => answer(undefined);
        dialog.append(...build(answer).filter(Boolean));
        document.body.append(dialog);
        dialog.showModal();
      }),
  );
  latest = shown;
  return shown;
}

/** Each choice has a `text` and a `value`, and gets no focus if it `isDangerous`. */
export const choose = (title, explanation, choices) =>
  showDialog(title, (answer) => [
    h("p", {}, explanation),
    h(
      "div.row.wraps.ends",
      {},
      button("button", "Cancel", () => answer(undefined)),
      choices.map(({ text, value, isDangerous }) => {
        const choice = button(isDangerous ? "button.danger" : "button.primary", text, () =>
          answer(value),
        );
        return Object.assign(choice, { autofocus: !isDangerous });
      }),
    ),
  ]);

export const confirm = (title, explanation, text) =>
  choose(title, explanation, [{ text, value: true, isDangerous: true }]);
