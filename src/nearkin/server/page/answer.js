// The answer for one photo, or for one thing in it, and enrolling that.

import { allOf, change, Failure } from "./api.js";
import { drawMatches } from "./canvases.js";
import { button, fill, h } from "./dom.js";
import { say, undoing, whileBusy } from "./messages.js";
import { identityMeant, nameForm, stillLabelled } from "./names.js";
import { fetchPicture, tile } from "./pictures.js";
import { recordList } from "./record.js";
import { may } from "./session.js";
import { percent, quoted } from "./words.js";

const DRAWN_CANDIDATES = 2;
const REASONS = {
  blank: "The photo is blank.",
  "nothing enrolled": "Nothing is enrolled yet.",
  "name taken": "Something else in the photo has the better claim to that name.",
};

export const verdictOf = (answer) => answer.label ?? "Unknown";

/**
 * `photo` has the `file` and its `preview`, and is told of a `failure`, or that there is none.
 * `state` is that of the gallery which gave the answer.
 */
export function answerPanel(photo, answer, state) {
  const outcome = h("p.outcome", { tabIndex: -1 });
  const panel = h("div.answer");
  const canEnrol = may("enrol") && answer.reason !== "blank";

  const give = (findTarget) =>
    whileBusy(
      panel,
      async () => {
        photo.failure(null);
        const target = await findTarget();
        if (!target) return;
        fill(outcome, await enrol(photo.file, answer.box, target));
        panel.querySelector("form").reset();
      },
      photo.failure,
    );

  function candidateRow({ id, label, score, evidence, points }, rank) {
    const target = { label, state, recheck: stillLabelled(id, label) };
    const details = evidence === undefined ? "" : `, details ${evidence.toFixed(1)}`;
    const confirm = () => give(() => target);
    const row = h(
      "li.candidate",
      {},
      tile(`items/${id}`, `the photo of ${label}`),
      h(
        "div.grows",
        {},
        h("b", {}, label),
        h("div.note", {}, `score ${score.toFixed(3)}${details}`),
      ),
      canEnrol && button("button", "Confirm", confirm, { label: `Confirm ${label}` }),
    );
    if (rank < DRAWN_CANDIDATES && points?.length) {
      const own = photo.preview.draw("", answer.box ?? undefined);
      const draw = (other) => row.append(drawMatches(own, other, points));
      fetchPicture(`items/${id}/thumbnail`).then(draw, () => {}); // its tile says what failed
    }
    return row;
  }

  const enrolAs = (typed) => give(() => identityMeant(typed, { forNew: true }));
  return fill(
    panel,
    h(answer.label === null ? "h3.verdict" : "h3.verdict.named", {}, verdictOf(answer)),
    h("p.note", {}, explanation(answer)),
    answer.record && recordList(answer.record),
    h("ol.lines", { ariaLabel: "Candidates" }, answer.candidates.map(candidateRow)),
    canEnrol && nameForm("Another name", "Enrol", enrolAs),
    outcome,
  );
}

function explanation({ reason, confidence }) {
  if (reason in REASONS) return REASONS[reason];
  if (confidence === null) return "";
  return `The evidence is stronger than for ${percent(confidence)} of strangers' photos.`;
}

/** A photo that is enrolled under another label is moved. Returns what happened, in words. */
async function enrol(file, box, { label, state, recheck }) {
  const form = { image: file, label, box: box?.join() };
  const reply = await change("POST", "items", { form, state, recheck });
  const item = reply.body;
  if (item.added) return told(`Enrolled ${file.name} as ${quoted(label)}.`, reply);
  if (item.label === label) return told(`${file.name} was enrolled as ${quoted(label)} already.`);
  if (!may("admin")) {
    throw new Failure(
      `This photo stays enrolled as ${quoted(item.label)}. Only an admin can move it.`,
    );
  }
  const moved = await change("PATCH", "items", {
    json: { ids: [item.id], label },
    state: reply.state,
    recheck: allOf(recheck, stillLabelled(item.id, item.label)),
  });
  return told(`Moved ${file.name} from ${quoted(item.label)} to ${quoted(label)}.`, moved);
}

function told(text, reply) {
  say(text, reply && undoing(reply));
  return text;
}
