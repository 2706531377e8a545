// The three kinds of case in a review: waiting photos, a suspected label, and a split identity.

import { change, get, getIfThere, Outdated } from "./api.js";
import { button, h } from "./dom.js";
import { say, undoing } from "./messages.js";
import { identityMeant, nameForm, stillLabelled } from "./names.js";
import { tile } from "./pictures.js";
import { may } from "./session.js";
import { counted, quoted } from "./words.js";

export const coverOf = ({ kind, ids, identities }) =>
  kind === "photos" ? `review/${ids[0]}` : `items/${ids[0] ?? identities[0].ids[0]}`;

export const titleOf = ({ kind, ids }) =>
  ({ photos: counted(ids.length, "photo"), suspect: "Wrong label?", split: "The same?" })[kind];

/** `act(work)` does the work and shows the next case. `skip(case)` puts one off. */
export async function caseCard(asked, { act, skip }) {
  const build = { photos: waitingPhotos, suspect: suspectedLabel, split: splitIdentity }[
    asked.kind
  ];
  const { title, left, right, controls } = await build(asked, act);
  const later = button("button", "Skip", () => skip(asked), { key: "S" });
  return h(
    "article.card.case",
    { ariaLabel: title },
    h("h2", {}, title),
    h("div.sides", {}, h("div", {}, left), h("div", {}, right)),
    h("div.row.wraps", {}, controls, later),
  );
}

/** An identity with a few of its photos. */
const identityLine = ({ label, images, ids, score }, control) =>
  h(
    "li.candidate",
    {},
    h(
      "div.tiles",
      {},
      ids.map((id) => tile(`items/${id}`, `a photo of ${label}`)),
    ),
    h(
      "div.grows",
      {},
      h("b", {}, label),
      h("div.note", {}, counted(images, "photo")),
      score != null && h("div.note", {}, `score ${score.toFixed(3)}`),
    ),
    control,
  );

async function waitingPhotos({ ids }, act) {
  const { body, state } = await get(
    "review/candidates",
    ids.map((id) => ["id", id]),
  );
  const ticks = ids.map((id, place) =>
    h("input", { type: "checkbox", checked: true, ariaLabel: `Include photo ${place + 1}` }),
  );
  const answer = (work) =>
    act(() => {
      const included = ids.filter((_, place) => ticks[place].checked);
      if (included.length) return work(included, counted(included.length, "photo"));
      say("Tick at least one photo first.");
      return false;
    });

  const enrol = (findTarget) =>
    answer(async (ids, photos) => {
      const target = await findTarget();
      if (!target) return false;
      const { label, ...condition } = target;
      const reply = await change("POST", "review/enrol", { json: { ids, label }, ...condition });
      say(`Enrolled ${photos} as ${quoted(label)}.`, undoing(reply));
    });
  const discard = () =>
    answer(async (ids, photos) => {
      await change("POST", "review/discard", { json: { ids } });
      say(`Discarded ${photos}.`, () => change("POST", "review/restore", { json: { ids } }));
    });

  const candidateLine = (candidate, rank) => {
    const { label } = candidate;
    const confirm = () =>
      enrol(() => ({ label, state, recheck: stillLabelled(candidate.ids[0], label) }));
    const selector = label === body.label ? "button.primary" : "button";
    const options = { key: String(rank + 1), label: `Confirm ${label}` };
    return identityLine(candidate, button(selector, "Confirm", confirm, options));
  };
  const form = nameForm("Another name, enrolled or new", "Enrol", (typed) =>
    enrol(() => identityMeant(typed, { forNew: true })),
  );
  const choosable = (id, place) =>
    h(
      "div.choosable",
      {},
      tile(`review/${id}`, `photo ${place + 1}`),
      ids.length > 1 && ticks[place],
    );
  return {
    title: body.label === null ? "Who is this?" : `Is this ${quoted(body.label)}?`,
    left: [
      h("div.tiles.large", {}, ids.map(choosable)),
      ids.length > 1 && h("p.note", {}, "Untick any photo of someone else. It stays in the queue."),
    ],
    right: [h("ol.lines", { ariaLabel: "Candidates" }, body.candidates.map(candidateLine)), form],
    controls: [
      button("button", "Type a name", () => form.firstChild.focus(), { key: "N" }),
      button("button.danger", "Discard", discard, { key: "D" }),
    ],
  };
}

/** Changes that hold only while the case's identities have the names and sizes that were shown. */
function decider({ key, identities, state }, act) {
  const recheck = async () => {
    const replies = [];
    for (const { label, images, ids } of identities) {
      const reply = await getIfThere("identity", { label });
      const now = reply.body?.ids ?? [];
      if (now.length !== images || !ids.every((id) => now.includes(id))) {
        throw new Outdated(`${quoted(label)} has changed.`);
      }
      replies.push(reply);
    }
    return replies[0].state;
  };
  const decide = (method, path, json, text) => () =>
    act(async () => say(text, undoing(await change(method, path, { json, state, recheck }))));
  const dismiss = (text) => () =>
    act(async () => {
      await change("POST", "review/dismiss", { json: { key }, state, recheck });
      say(text, () => change("POST", "review/reopen", { json: { key } }));
    });
  return { decide, dismiss };
}

function suspectedLabel(asked, act) {
  const { decide, dismiss } = decider(asked, act);
  const { ids, identities } = asked;
  const [own, likelier] = identities.map(({ label }) => quoted(label));
  const move = decide(
    "PATCH",
    "items",
    { ids, label: identities[1].label },
    `Moved the photo to ${likelier}.`,
  );
  const bin = decide("POST", "bin", { ids }, "Put the photo in the bin.");
  return {
    title: `This photo of ${own} looks like ${likelier}`,
    left: h("div.tiles.large", {}, tile(`items/${ids[0]}`, "the photo in doubt")),
    right: h(
      "ol.lines",
      {},
      identities.map((each) => identityLine(each)),
    ),
    controls: [
      may("admin") && button("button.primary", `Move it to ${likelier}`, move, { key: "M" }),
      button("button", `Keep it as ${own}`, dismiss(`Kept the photo as ${own}.`), { key: "K" }),
      may("admin") && button("button.danger", "Remove it", bin, { key: "D" }),
    ],
  };
}

function splitIdentity(asked, act) {
  const { decide, dismiss } = decider(asked, act);
  const [first, second] = asked.identities;
  const mergeInto = (kept, other, key) => {
    const json = { old: other.label, new: kept.label };
    const merge = decide(
      "PATCH",
      "labels",
      json,
      `Merged ${quoted(other.label)} into ${quoted(kept.label)}.`,
    );
    return may("admin") && button("button", `Merge as ${quoted(kept.label)}`, merge, { key });
  };
  const both = `${quoted(first.label)} and ${quoted(second.label)}`;
  const [left, right] = asked.identities.map((each) => h("ol.lines.large", {}, identityLine(each)));
  return {
    title: `Are ${both} the same?`,
    left,
    right,
    controls: [
      mergeInto(first, second, "1"),
      mergeInto(second, first, "2"),
      button("button", "Keep them apart", dismiss(`Kept ${both} apart.`), { key: "K" }),
    ],
  };
}
