// Drawing a dropped photo, a part of it, or its details beside those of a candidate.

import { call } from "./api.js";
import { h } from "./dom.js";
import { decoded } from "./pictures.js";

const KEPT_SIDE = 1400; // pixels; a hundred whole photos would fill a phone's memory
const MATCH_HEIGHT = 200;
const MATCH_GAP = 8;

/** A photo as it is shown. Boxes are in the pixels of the original, whose box is `whole`. */
export class Preview {
  /** The server converts what the browser cannot show, such as a TIFF. */
  static async of(file) {
    const own = await decoded(file).catch(() => null);
    if (own) return new Preview(own, own.naturalWidth, own.naturalHeight);
    const { body, headers } = await call("POST", "preview", { form: { image: file } });
    const [width, height] = headers.get("Original-Size").split("x").map(Number);
    return new Preview(await decoded(body), width, height);
  }

  #canvas;

  constructor(image, width, height) {
    this.whole = [0, 0, width, height];
    this.#canvas = drawn(image, [0, 0, image.naturalWidth, image.naturalHeight], KEPT_SIDE);
  }

  /** A new canvas that fits a square of that side. */
  draw(description, box = this.whole, side = KEPT_SIDE) {
    const scale = this.#canvas.width / this.whole[2];
    const scaled = box.map((length) => length * scale);
    return Object.assign(drawn(this.#canvas, scaled, side), {
      role: "img",
      ariaLabel: description,
    });
  }

  /** Lay an element over a box, within a parent that is as large as the photo. */
  place(element, [x, y, w, h]) {
    const [, , width, height] = this.whole;
    const shares = { left: x / width, top: y / height, width: w / width, height: h / height };
    for (const [name, share] of Object.entries(shares)) element.style[name] = `${100 * share}%`;
    return element;
  }
}

function drawn(source, [x, y, width, height], side) {
  const scale = Math.min(1, side / Math.max(width, height));
  const canvas = h("canvas", {
    width: Math.ceil(width * scale),
    height: Math.ceil(height * scale),
  });
  canvas.getContext("2d").drawImage(source, x, y, width, height, 0, 0, canvas.width, canvas.height);
  return canvas;
}

/** Points are in units of the square root of each picture's area. */
export function drawMatches(left, right, points) {
  const [leftWidth, rightWidth] = [left, right].map(
    (each) => (MATCH_HEIGHT * each.width) / each.height,
  );
  const [leftUnit, rightUnit] = [leftWidth, rightWidth].map((width) =>
    Math.sqrt(width * MATCH_HEIGHT),
  );
  const rightStart = leftWidth + MATCH_GAP;
  const size = { width: rightStart + rightWidth, height: MATCH_HEIGHT };
  const canvas = h("canvas.matches", { ...size, role: "img", ariaLabel: "Matched details" });
  const pen = canvas.getContext("2d");
  pen.drawImage(left, 0, 0, leftWidth, MATCH_HEIGHT);
  pen.drawImage(right, rightStart, 0, rightWidth, MATCH_HEIGHT);
  pen.strokeStyle = "#ffd400";
  for (const [x, y, otherX, otherY] of points) {
    pen.moveTo(x * leftUnit, y * leftUnit);
    pen.lineTo(rightStart + otherX * rightUnit, otherY * rightUnit);
  }
  pen.stroke();
  return canvas;
}
