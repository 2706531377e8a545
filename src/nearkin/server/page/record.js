// An identity's record: its fields, each with one value or a list of them.

import { Failure } from "./api.js";
import { showDialog } from "./dialogs.js";
import { button, fill, h, removeKeepingFocus } from "./dom.js";
import { whileBusy } from "./messages.js";
import { quoted } from "./words.js";

export const recordList = (record) =>
  h(
    "dl.record",
    {},
    Object.entries(record).map(([name, value]) =>
      h("div", {}, h("dt", {}, name), h("dd", {}, [value].flat().join(", "))),
    ),
  );

/** The dialog stays open until `save(record)` succeeds, so that a failure loses no typing. */
export const editRecord = (label, record, save) =>
  showDialog(`The record of ${quoted(label)}`, (close) => {
    const rows = h("div", { tabIndex: -1 }, Object.entries(record).map(fieldRow));
    if (!rows.children.length) rows.append(fieldRow());
    const problem = h("p.problem", { role: "alert" });
    const addRow = () => rows.appendChild(fieldRow()).firstChild.focus();
    const submit = async () => {
      await save(recordOf([...rows.children].map((row) => row.read())));
      close();
    };
    const onSave = () =>
      whileBusy(rows.parentElement, submit, (error) => fill(problem, error.message));
    return [
      h("p.note", {}, "For a list, put each value on a line of its own."),
      rows,
      problem,
      h(
        "div.row.wraps.ends",
        {},
        button("button", "Add a field", addRow),
        button("button", "Cancel", close),
        button("button.primary", "Save", onSave),
      ),
    ];
  });

function fieldRow([name, value] = ["", ""]) {
  const text = [value].flat().join("\n");
  const nameField = h("input", { ariaLabel: "Field", placeholder: "Field", value: name });
  const valueField = h("textarea", { ariaLabel: "Value", placeholder: "Value", value: text });
  const drop = button("button.quiet", "×", () => removeKeepingFocus(row), {
    label: "Drop this field",
  });
  const row = h("div.row.field", {}, nameField, valueField, drop);
  row.read = () => [
    nameField.value.trim(),
    valueField.value === text ? value : edited(valueField.value, value),
  ];
  return row;
}

/** A list stays a list, and a number or a truth value stays one if it still reads as such. */
function edited(text, former) {
  const [example] = [former].flat();
  const values = text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean)
    .map((line) => {
      if (typeof example === "number" && Number.isFinite(Number(line))) return Number(line);
      if (typeof example === "boolean" && /^(true|false)$/.test(line)) return line === "true";
      return line;
    });
  return Array.isArray(former) || values.length > 1 ? values : (values[0] ?? "");
}

function recordOf(fields) {
  const filled = fields.filter(([name, value]) => name || value !== "");
  const names = filled.map(([name]) => name);
  if (names.includes("")) throw new Failure("A value has no field name. Give it one, or drop it.");
  const repeated = names.find((name, place) => names.indexOf(name) < place);
  if (repeated) throw new Failure(`The field ${quoted(repeated)} is there twice.`);
  return Object.fromEntries(filled);
}
