// The view that puts one case after another to the user, the most useful first.

import { get, Outdated } from "./api.js";
import { caseCard, coverOf, titleOf } from "./cases.js";
import { button, byId, fill, h } from "./dom.js";
import { complain, whileBusy } from "./messages.js";
import { thumbnail } from "./pictures.js";
import { counted } from "./words.js";

const NEXT_SHOWN = 12;
const LARGEST_PAGE = 100;

const stage = byId("case");
const skipped = new Set(); // keys
let current = null;
let requests = 0; // so that a late reply is dropped

/** Without those that were skipped, however many that is. */
async function readQueue() {
  const cases = [];
  for (let offset = 0; ; offset += LARGEST_PAGE) {
    const limit = Math.min(LARGEST_PAGE, skipped.size + NEXT_SHOWN + 1);
    const { body, state } = await get("review", { offset, limit });
    cases.push(
      ...body.cases.filter(({ key }) => !skipped.has(key)).map((each) => ({ ...each, state })),
    );
    if (cases.length > NEXT_SHOWN || offset + limit >= body.total) return { ...body, cases };
  }
}

/** An empty stage takes up the cases that have come. One in hand is left alone. */
export async function countWaiting() {
  const { total } = (await get("review", { limit: 1 })).body;
  showCount(total);
  if (!current && total > skipped.size && stage.offsetParent) await showReview();
}

function showCount(total) {
  Object.assign(byId("waiting"), { textContent: total.toLocaleString("en"), hidden: !total });
}

/** The most useful case takes the stage, unless another is `chosen`. */
async function load(chosen) {
  const request = ++requests;
  const queue = await readQueue();
  const first = queue.cases.find(({ key }) => key === chosen) ?? queue.cases[0];
  const card = first ? await caseCard(first, { act, skip }) : emptyCard(queue);
  if (request !== requests) return;
  current = first;
  const hadFocus = byId("case").parentElement.contains(document.activeElement);
  fill(stage, card);
  showCount(queue.total);
  showNext(queue.cases.filter((each) => each !== first).slice(0, NEXT_SHOWN));
  byId("review-summary").textContent = first
    ? `${counted(queue.total, "case")} to review, with ${counted(queue.photos, "waiting photo")}.`
    : "";
  if (hadFocus) Object.assign(card, { tabIndex: -1 }).focus({ preventScroll: true });
  if (card.getBoundingClientRect().top < 0) card.scrollIntoView();
}

function showNext(cases) {
  const entry = (each) => {
    const open = () => act(() => each.key);
    const content = [thumbnail(coverOf(each)), h("span.note", {}, titleOf(each))];
    return h("li", { key: each.key }, button("button.tile", content, open));
  };
  const known = new Map([...byId("next").children].map((element) => [element.key, element]));
  fill(
    byId("next"),
    cases.map((each) => known.get(each.key) ?? entry(each)),
  );
  byId("next-title").hidden = !cases.length;
}

function emptyCard({ total, is_keeping: isKeeping }) {
  if (total) {
    const again = button("button", "Show them again", () => act(() => skipped.clear()));
    return h(
      "div.card",
      {},
      h("p", {}, `You have skipped the ${counted(total, "case")} left.`),
      again,
    );
  }
  const source = isKeeping
    ? "Unknown and doubtful photos will appear here."
    : "Start the server with --keep-for-review, and unknown and doubtful photos will appear here.";
  return h("div.card", {}, h("h2", {}, "Nothing to review"), h("p.note", {}, source));
}

/**
 * The stage is busy until the next case is on it, so that no key answers a case unseen.
 * `work` may return the key of the case to show next, or false to leave the stage alone.
 */
function act(work) {
  const fail = async (error) => {
    complain(error);
    if (error instanceof Outdated || error.status === 404) await load(current?.key).catch(complain);
  };
  return whileBusy(
    stage,
    async () => {
      const next = await work();
      if (next !== false) await load(next);
    },
    fail,
  );
}

const skip = ({ key }) => act(() => void skipped.add(key));

export const showReview = () => act(() => {});
