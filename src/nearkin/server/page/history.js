// The view that takes things back: the latest changes, and the bin.

import { change, get, Outdated } from "./api.js";
import { confirm } from "./dialogs.js";
import { button, byId, fill, h, reconcile } from "./dom.js";
import { complain, say, undoing, whileBusy } from "./messages.js";
import { thumbnail } from "./pictures.js";
import { counted, moment, quoted } from "./words.js";

const SHOWN_PHOTOS = 3; // of an identity in the bin
const SHOWN_IDENTITIES = 200;

let bin; // the reply that is on show
let requests = 0; // so that a late reply is dropped

export async function showHistory() {
  const request = ++requests;
  const replies = await Promise.all([get("history"), get("bin")]);
  if (request !== requests) return;
  showChanges(replies[0]);
  showBin(replies[1]);
}

const act = (scope, work) =>
  whileBusy(scope, work, async (error) => {
    complain(error);
    if (error instanceof Outdated) await showHistory().catch(complain);
  });

function showChanges({ body, state }) {
  const list = byId("changes");
  const recheck = () => {
    throw new Outdated("Somebody has changed the gallery meanwhile.");
  };
  const undo = async () => {
    const line = (await change("POST", "undo", { state, recheck })).body;
    const outcome = line.is_undone
      ? "Undone:"
      : "This cannot be taken back, so Undo has moved past it:";
    say(`${outcome} ${line.description}`);
  };
  const lineOf = ({ change: number, time, by, description, is_undone: isUndone }) =>
    h(
      "li",
      {},
      h(
        "div.grows",
        {},
        h(isUndone ? "del" : "span", {}, description),
        h(
          "div.note",
          {},
          [`Change ${number}`, moment(time), by, isUndone && "undone"].filter(Boolean).join(" · "),
        ),
      ),
      number === body.next_to_undo && button("button", "Undo", () => act(list, undo)),
    );
  const hadFocus = list.contains(document.activeElement);
  fill(list, body.changes.map(lineOf));
  if (hadFocus) (list.querySelector("button") ?? list).focus({ preventScroll: true });
}

function showBin(reply) {
  bin = reply;
  const { identities } = reply.body;
  const count = binnedIds().length;
  const more =
    identities.length > SHOWN_IDENTITIES
      ? ` The first ${SHOWN_IDENTITIES} identities are shown.`
      : "";
  byId("bin-summary").textContent = count
    ? `${counted(count, "photo")}. They name nothing, and stay until the bin is emptied.${more}`
    : "The bin is empty.";
  if (!count && document.activeElement === byId("empty-bin")) byId("bin-summary").focus();
  byId("empty-bin").hidden = !count;
  const keys = identities.slice(0, SHOWN_IDENTITIES).map((each) => JSON.stringify(each));
  reconcile(byId("bin"), keys, (key) => binLine(JSON.parse(key)));
}

const binnedIds = (reply = bin) => reply.body.identities.flatMap(({ ids }) => ids);

/** The `state` and `recheck` of a change to these images of the bin. */
function whileBinned(ids) {
  const recheck = async () => {
    const now = await get("bin");
    const binned = new Set(binnedIds(now));
    if (ids.every((id) => binned.has(id))) return now.state;
    throw new Outdated("Somebody has changed the bin meanwhile.");
  };
  return { json: { ids }, state: bin.state, recheck };
}

async function erase(title, ids) {
  const options = whileBinned(ids);
  const photos = counted(ids.length, "photo");
  if (!(await confirm(title, `${photos} will be erased. This cannot be undone.`, "Erase"))) return;
  await change("POST", "bin/erase", options);
  say(`Erased ${photos}.`);
}

function binLine({ label, ids }) {
  const restore = async () => {
    const reply = await change("POST", "bin/restore", whileBinned(ids));
    const stayed = ids.length - reply.body.images;
    const note = stayed ? ` The gallery has ${counted(stayed, "photo")} again already.` : "";
    say(
      `Restored ${counted(reply.body.images, "photo")} of ${quoted(label)}.${note}`,
      undoing(reply),
    );
  };
  const eraseThese = () => erase(`Erase these photos of ${quoted(label)}?`, ids);
  const line = h(
    "li",
    {},
    h(
      "div.tiles",
      {},
      ids.slice(-SHOWN_PHOTOS).map((id) => thumbnail(`items/${id}`)),
    ),
    h("div.grows", {}, h("b", {}, label), h("div.note", {}, counted(ids.length, "photo"))),
    button("button", "Restore", () => act(line, restore), { label: `Restore ${label}` }),
    button("button.danger", "Erase", () => act(line, eraseThese), { label: `Erase ${label}` }),
  );
  return line;
}

byId("empty-bin").onclick = () => act(byId("bin"), () => erase("Empty the bin?", binnedIds()));
