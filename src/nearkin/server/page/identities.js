// The view that lists the identities. A change leaves each row where it is, open or closed.

import { get } from "./api.js";
import { byId, reconcile } from "./dom.js";
import { IdentityRow } from "./identity.js";
import { complain, whileBusy } from "./messages.js";
import { counted, quoted } from "./words.js";

const PAGE_SIZE = 100;

const list = byId("identity-list");
let pages = 1;
let requests = 0; // so that a late reply is dropped
let listedFor = "";

export async function showIdentities() {
  const request = ++requests;
  const containing = byId("find").value.trim();
  const readPage = (_, page) =>
    get("labels", { containing, offset: page * PAGE_SIZE, limit: PAGE_SIZE });
  const replies = await Promise.all(Array.from({ length: pages }, readPage));
  if (request !== requests) return;
  if (containing !== listedFor) list.replaceChildren();
  listedFor = containing;

  const { total } = replies[0].body;
  const counts = new Map(
    replies.flatMap(({ body }) => body.labels).map((each) => [each.label, each.images]),
  );
  // An open row stays also when a new name takes it off these pages. It leaves by itself if it is gone.
  const open = [...list.children].filter((element) => element.open);
  const labels = new Set([...counts.keys(), ...open.map((element) => element.key)]);
  reconcile(list, [...labels], (label) => new IdentityRow(label).element);
  for (const { key, row } of list.children) if (counts.has(key)) row.showCount(counts.get(key));
  byId("found").textContent = describe(total, containing);
  byId("more").hidden = counts.size >= total;
  await Promise.all(open.map(({ row }) => row.load()));
}

function describe(total, containing) {
  const identities = counted(total, "identity", "identities");
  if (!containing) return total ? identities : "Nobody is enrolled yet. Drop a photo to begin.";
  return total
    ? `${identities} with ${quoted(containing)}`
    : `No name contains ${quoted(containing)}.`;
}

byId("find").oninput = () => {
  pages = 1;
  showIdentities().catch(complain);
};
byId("more").onclick = () =>
  whileBusy(byId("more"), () => {
    pages += 1;
    return showIdentities();
  });
