// The view that names photos. Each has a card of its own, which holds its file.

import { answerPanel, verdictOf } from "./answer.js";
import { call, Failure, Outdated } from "./api.js";
import { Preview } from "./canvases.js";
import { button, byId, fill, h, removeKeepingFocus } from "./dom.js";
import { whileBusy } from "./messages.js";
import { enlarge } from "./pictures.js";
import { info, may } from "./session.js";
import { counted } from "./words.js";

const SHOWN_SIDE = 720;
const CROP_SIDE = 112;

// Photos go two at a time, which leaves the browser's other connections free for the user.
const lanes = [Promise.resolve(), Promise.resolve()];

function inTurn(work) {
  const done = lanes.shift().then(work);
  lanes.push(done.catch(() => {}));
  return done;
}

export function identify(files) {
  byId("photos").prepend(...[...files].map((file) => new PhotoCard(file).element));
}

class PhotoCard {
  #figure = h("div.figure");
  #answers = h("div", { ariaLive: "polite" }, h("p.note", {}, "Looking…"));
  #problem = h("p.problem", { role: "alert" });

  constructor(file) {
    this.file = file;
    const close = () => removeKeepingFocus(this.element);
    this.element = h(
      "article.card.photo",
      { ariaLabel: file.name },
      h(
        "div.row",
        {},
        h("h2.grows", {}, file.name),
        button("button.quiet", "Ask again", () => this.#ask()),
        button("button.quiet", "×", close, { label: `Close ${file.name}` }),
      ),
      this.#problem,
      h("div.sides", {}, h("div", {}, this.#figure), this.#answers),
    );
    this.#ask();
  }

  failure = async (error) => {
    if (error instanceof Outdated) await this.#ask();
    fill(this.#problem, error?.message);
    if (error) this.#problem.scrollIntoView({ block: "nearest" });
  };

  /** With a `box`, only that is looked at. */
  #ask(box) {
    const work = async () => {
      fill(this.#problem);
      if (this.file.size > info.max_upload_mb * 1e6) {
        throw new Failure(`This file is over the limit of ${info.max_upload_mb} MB.`);
      }
      const path = info.detector && !box ? "detect" : "identify";
      const form = { image: this.file, box: box?.join() };
      const { body, state } = await call("POST", path, { form });
      this.preview ??= await Preview.of(this.file);
      this.#show(body.results ?? [body], state);
    };
    const fail = (error) => {
      fill(this.#problem, error.message);
      if (!this.preview) fill(this.#answers);
    };
    return whileBusy(this.element, () => inTurn(work), fail);
  }

  #show(answers, state) {
    const { preview, file } = this;
    const open = () => enlarge(file.name, preview.draw(file.name));
    const picture = preview.draw(file.name, preview.whole, SHOWN_SIDE);
    fill(this.#figure, button("button.tile", picture, open, { label: `Enlarge ${file.name}` }));
    this.#figure.style.setProperty("--shape", picture.width / picture.height);
    if (answers.length === 0) {
      const whole = button("button", "Use the whole photo", () => this.#ask(preview.whole));
      fill(this.#answers, h("h3.verdict", {}, "Nothing found"), whole);
    } else if (answers.length === 1) {
      const [answer] = answers;
      if (answer.box) this.#figure.append(this.#box(answer, verdictOf(answer), open));
      fill(this.#answers, answerPanel(this, answer, state));
    } else {
      fill(
        this.#answers,
        h("h3.verdict", {}, counted(answers.length, "thing")),
        h(
          "p.note",
          {},
          may("enrol") ? "Which one do you want to enrol?" : "Choose one to see more.",
        ),
        answers.map((answer, place) => this.#thing(answer, place + 1, state)),
      );
    }
  }

  /** One of several. Its box opens its answer. */
  #thing(answer, number, state) {
    const title = `${number}. ${verdictOf(answer)}`;
    const crop = h("span.thumbnail", {}, this.preview.draw("", answer.box, CROP_SIDE));
    const summary = h("summary", {}, crop, h("b", {}, title));
    const thing = h("details.thing", {}, summary);
    const box = this.#box(answer, title, () => {
      thing.open = true;
      summary.focus();
    });
    thing.ontoggle = () => {
      box.classList.toggle("chosen", thing.open);
      if (!thing.open) return;
      for (const other of this.#answers.querySelectorAll("details")) other.open = other === thing;
      if (thing.lastChild === summary) thing.append(answerPanel(this, answer, state));
    };
    this.#figure.append(box);
    return thing;
  }

  #box(answer, title, onclick) {
    const kind = answer.label === null ? "button.box" : "button.box.named";
    return this.preview.place(button(kind, h("span", {}, title), onclick), answer.box);
  }
}
