// Saying what an action did, that it is still at work, or why it failed.

import { change, Failure } from "./api.js";
import { button, byId, fill, h } from "./dom.js";
import { may } from "./session.js";

const SHOWN_MS = 12_000;

let fading;

/** The message offers to `undo` what it tells of, if there is such a function. */
export function say(text, undo) {
  const takeBack = async () => {
    await undo();
    say(`Undone: ${text}`);
  };
  const offer =
    undo && button("button", "Undo", () => whileBusy(byId("message"), takeBack), { key: "Z" });
  show("message", text, offer);
  fading = setTimeout(() => byId("message").matches(":focus-within") || hush(), SHOWN_MS);
}

/** What takes back the change that gave this reply, if it was one and the token may. */
export function undoing({ state, hasMoved }) {
  const recheck = () => {
    throw new Failure(
      "The gallery has changed since then. Undo its changes in turn, under History.",
    );
  };
  return hasMoved && may("admin") ? () => change("POST", "undo", { state, recheck }) : null;
}

export function complain(error) {
  if (!(error instanceof Failure)) reportError(error);
  show("failure", error.message);
}

export function hush() {
  clearTimeout(fading);
  fill(byId("message"));
  fill(byId("failure"));
}

/** Marks `scope` as busy during the work, and does nothing if it is busy already. */
export async function whileBusy(scope, work, onFailure = complain) {
  if (scope.ariaBusy === "true") return;
  scope.ariaBusy = "true";
  try {
    await work();
  } catch (error) {
    await onFailure(error);
  } finally {
    scope.ariaBusy = null;
  }
}

function show(id, text, offer) {
  hush();
  const close = button("button.quiet", "×", hush, { label: "Close the message" });
  fill(byId(id), h("span.grows", {}, text), offer, close);
}
