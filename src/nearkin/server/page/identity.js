// One identity in the list: its record and photos, and all that can be done with them.

import { allOf, change, Failure, getIfThere, Outdated } from "./api.js";
import { choose, confirm } from "./dialogs.js";
import { button, fill, h, reconcile, removeKeepingFocus } from "./dom.js";
import { complain, say, undoing, whileBusy } from "./messages.js";
import { askName, identityMeant, lookUp } from "./names.js";
import { tile } from "./pictures.js";
import { editRecord, recordList } from "./record.js";
import { may } from "./session.js";
import { counted, quoted } from "./words.js";

const PAGE_SIZE = 60;

/** Its `label`, image `ids` and `record`, with a `state`, and a `recheck` of all that. Or null. */
async function readIdentity(label) {
  const read = () => getIfThere("identity", { label });
  const { body, state } = await read();
  const recheck = async () => {
    const now = await read();
    if (JSON.stringify(now.body) === JSON.stringify(body)) return now.state;
    if (!now.body) throw new Outdated(`${quoted(label)} has been renamed, merged or removed.`);
    throw new Outdated(
      `${quoted(label)} has changed, and now has ${counted(now.body.ids.length, "photo")}.`,
    );
  };
  return body && { ...body, state, recheck };
}

export class IdentityRow {
  #name = h("b");
  #count = h("span.note");
  #record = h("div");
  #tiles = h("div.tiles", { tabIndex: -1 });
  #older = button("button", "Show older photos", () => this.#showPhotos(this.#shown + PAGE_SIZE));
  #selection = h("div.row.wraps.selection", { hidden: true });
  #selected = h("span.grows", { ariaLive: "polite" });
  #shown = PAGE_SIZE;
  #loads = 0;
  #identity; // as it is on show

  constructor(label) {
    this.element = h(
      "details.identity",
      { row: this },
      h("summary", {}, this.#name, " ", this.#count),
    );
    this.element.ontoggle = () => this.element.open && this.load().catch(complain);
    this.#setLabel(label);
  }

  showCount(images) {
    this.#count.textContent = counted(images, "photo");
  }

  async load() {
    const [load, label] = [++this.#loads, this.element.key];
    const identity = await readIdentity(label);
    if (load !== this.#loads || label !== this.element.key) return;
    if (!identity) return removeKeepingFocus(this.element);
    if (!this.#identity) this.element.append(this.#build());
    this.#identity = identity;
    this.showCount(identity.ids.length);
    fill(this.#record, identity.record && recordList(identity.record));
    this.#showPhotos(this.#shown);
  }

  #setLabel(label) {
    this.element.key = this.#name.textContent = label;
  }

  #build() {
    const control = (selector, text, work) => button(selector, text, () => this.#act(work));
    fill(
      this.#selection,
      this.#selected,
      control("button", "Move to…", this.#movePhotos),
      control("button.danger", "Remove photos", this.#binPhotos),
    );
    const controls = h(
      "div.row.wraps",
      {},
      control("button", "Rename", this.#rename),
      control("button", "Merge into…", this.#merge),
      control("button", "Edit record", this.#describe),
      control("button.danger", "Remove", this.#bin),
    );
    return h(
      "div.inside",
      {},
      may("admin") && controls,
      this.#record,
      this.#tiles,
      this.#older,
      this.#selection,
    );
  }

  /** The work is about the identity as it was on show at the click. */
  #act(work) {
    const fail = async (error) => {
      complain(error);
      if (error instanceof Outdated) await this.load().catch(complain);
    };
    return whileBusy(this.element, () => work.call(this, this.#identity), fail);
  }

  #showPhotos(count) {
    const { ids } = this.#identity;
    this.#shown = count;
    reconcile(this.#tiles, ids.slice(-count).toReversed(), (id) => {
      const onchange = () => this.#showSelection();
      const tick = h("input", { type: "checkbox", ariaLabel: `Select photo ${id}`, onchange });
      return h("div.choosable", {}, tile(`items/${id}`, `photo ${id}`), may("admin") && tick);
    });
    this.#older.hidden = count >= ids.length;
    this.#showSelection();
  }

  #selectedIds() {
    return [...this.#tiles.querySelectorAll(":checked")].map((tick) => tick.parentElement.key);
  }

  #showSelection() {
    const count = this.#selectedIds().length;
    if (!count && this.#selection.contains(document.activeElement))
      this.#tiles.focus({ preventScroll: true });
    this.#selection.hidden = !count;
    this.#selected.textContent = `${counted(count, "photo")} selected`;
  }

  async #rename({ label, state, recheck }) {
    const typed = await askName(`Rename ${quoted(label)}`, "New name", "Rename", label);
    if (typed === undefined) return;
    const { name, namesakes, exact, ...lookup } = await lookUp(typed);
    if (name === label) return;
    if (exact)
      throw new Failure(`${quoted(name)} is taken. If the two are the same, use “Merge into…”.`);
    const similar = namesakes.find((each) => each.label !== label);
    if (similar) {
      const explanation = `${quoted(similar.label)} is enrolled, and would stay another identity.`;
      if (
        !(await choose("A similar name is enrolled", explanation, [
          { text: "Rename anyway", value: true },
        ]))
      )
        return;
    }
    const json = { old: label, new: name };
    const reply = await change("PATCH", "labels", {
      json,
      state,
      recheck: allOf(recheck, lookup.recheck),
    });
    this.#setLabel(name);
    say(`Renamed ${quoted(label)} to ${quoted(name)}.`, undoing(reply));
    await this.load();
  }

  async #merge({ label, ids, state, recheck }) {
    const typed = await askName(`Merge ${quoted(label)} into…`, "The name to keep", "Next");
    if (typed === undefined) return;
    const { name, namesakes, exact } = await lookUp(typed);
    const other = exact ?? namesakes.find((each) => each.label !== label);
    const target = other && (await readIdentity(other.label));
    if (!target)
      throw new Failure(`Nobody is called ${quoted(name)}. To give a new name, use “Rename”.`);
    if (target.label === label) throw new Failure("Choose another identity to merge it into.");
    const title = `Merge ${quoted(label)} into ${quoted(target.label)}?`;
    const sum = `Its ${counted(ids.length, "photo")} will join the ${target.ids.length} of ${quoted(target.label)}.`;
    if (!(await confirm(title, sum, "Merge"))) return;
    const json = { old: label, new: target.label };
    const reply = await change("PATCH", "labels", {
      json,
      state,
      recheck: allOf(recheck, target.recheck),
    });
    say(`Merged ${quoted(label)} into ${quoted(target.label)}.`, undoing(reply));
  }

  async #describe({ label, record, state, recheck }) {
    await editRecord(label, record ?? {}, async (edited) => {
      const reply = await change("PUT", "records", {
        query: { label },
        json: edited,
        state,
        recheck,
      });
      say(`Saved the record of ${quoted(label)}.`, undoing(reply));
    });
    await this.load(); // also after a refusal, so that the next edit starts from the present record
  }

  async #bin({ label, ids, state, recheck }) {
    const photos = counted(ids.length, "photo");
    if (!(await confirm(`Remove ${quoted(label)}?`, `Its ${photos} will go to the bin.`, "Remove")))
      return;
    const reply = await change("POST", "bin", { json: { ids }, state, recheck });
    say(`Put ${quoted(label)} in the bin, with ${photos}.`, undoing(reply));
  }

  async #movePhotos({ label, state, recheck }) {
    const ids = this.#selectedIds();
    const photos = counted(ids.length, "photo");
    const typed = await askName(`Move ${photos} to…`, "A name, enrolled or new", "Move");
    const target = typed !== undefined && (await identityMeant(typed));
    if (!target || target.label === label) return;
    const json = { ids, label: target.label };
    const reply = await change("PATCH", "items", {
      json,
      state,
      recheck: allOf(recheck, target.recheck),
    });
    say(`Moved ${photos} from ${quoted(label)} to ${quoted(target.label)}.`, undoing(reply));
  }

  async #binPhotos({ label, state, recheck }) {
    const ids = this.#selectedIds();
    const reply = await change("POST", "bin", { json: { ids }, state, recheck });
    say(`Put ${counted(ids.length, "photo")} of ${quoted(label)} in the bin.`, undoing(reply));
  }
}
