// From what the user types to the identity that they mean.

import { Failure, get, getIfThere, Outdated } from "./api.js";
import { choose, showDialog } from "./dialogs.js";
import { button, fill, h } from "./dom.js";
import { counted, quoted } from "./words.js";

const SUGGESTIONS = 8;

let forms = 0;

/** A field that suggests enrolled names. `submit` gets what was typed. */
export function nameForm(label, verb, submit, value = "") {
  const suggestions = h("datalist", { id: `names-${++forms}` });
  const field = h("input.grows", {
    ariaLabel: label,
    placeholder: label,
    autocomplete: "off",
    value,
  });
  field.setAttribute("list", suggestions.id);
  field.oninput = async () => {
    const containing = field.value;
    const found = await get("labels", { containing, limit: SUGGESTIONS }).catch(() => null);
    if (!found || field.value !== containing) return;
    fill(
      suggestions,
      found.body.labels.map(({ label }) => h("option", { value: label })),
    );
  };
  const onsubmit = (event) => {
    event.preventDefault();
    submit(field.value);
  };
  return h("form.row", { onsubmit }, field, suggestions, h("button", {}, verb));
}

/** Resolves to what was typed, or to undefined. */
export const askName = (title, label, verb, value) =>
  showDialog(title, (answer) => [
    nameForm(label, verb, answer, value),
    h(
      "div.row.ends",
      {},
      button("button", "Cancel", () => answer(undefined)),
    ),
  ]);

/**
 * The typed `name`, the `namesakes` that differ from it at most in case and accents, and the one
 * among them that is `exact`. It comes with a `state` and a `recheck`, for a change.
 */
export async function lookUp(typed) {
  const name = typed.normalize("NFC").replaceAll("\u00a0", " ").trim();
  if (!name) throw new Failure("Type a name first. Spaces alone are not a name.");
  const read = () => get("labels", { like: name });
  const namesIn = (body) => JSON.stringify(body.labels.map(({ label }) => label));
  const { body, state } = await read();
  const recheck = async () => {
    const now = await read();
    if (namesIn(now.body) === namesIn(body)) return now.state;
    throw new Outdated(`The name ${quoted(name)} has just been taken or given up.`);
  };
  const exact = body.labels.find(({ label }) => label === name);
  return { name, namesakes: body.labels, exact, state, recheck };
}

/**
 * Whom to give photos to: a `label`, with a `state` and a `recheck`. Undefined if the user cancels.
 * Where the field is `forNew` identities, a name that is taken needs a yes too.
 */
export async function identityMeant(typed, { forNew = false } = {}) {
  const { name, namesakes, exact, state, recheck } = await lookUp(typed);
  if (!namesakes.length || (exact && !forNew)) return { label: name, state, recheck };
  const meant = exact ? [exact] : namesakes;
  const choices = meant.map(({ label }) => ({ text: `Add to ${quoted(label)}`, value: label }));
  if (!exact) choices.push({ text: `Create ${quoted(name)}`, value: name });
  const explanation = meant.map(
    ({ label, images }) => `${quoted(label)} has ${counted(images, "photo")}.`,
  );
  const title = exact ? "That name is enrolled" : "A similar name is enrolled";
  const label = await choose(title, explanation.join(" "), choices);
  return label && { label, state, recheck };
}

/** A `recheck` that the image with this id, which stood for an identity, still has its label. */
export const stillLabelled = (id, label) => async () => {
  const { body, state } = await getIfThere(`items/${id}`);
  if (body?.label === label) return state;
  const fate = body ? `is now under ${quoted(body.label)}` : "has been removed";
  throw new Outdated(`The photo of ${quoted(label)} ${fate}.`);
};
