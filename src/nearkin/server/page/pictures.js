// Showing images. An img element cannot send the token, so each is fetched first.

import { get } from "./api.js";
import { showDialog } from "./dialogs.js";
import { button, h } from "./dom.js";

const onApproach = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (!isIntersecting) continue;
      onApproach.unobserve(target);
      target.load();
    }
  },
  { rootMargin: "300px" },
);

/** Resolves to an img element, or rejects if the browser cannot show such a file. */
export async function decoded(blob, alt = "") {
  const image = h("img", { src: URL.createObjectURL(blob), alt });
  try {
    await new Promise((onload, onerror) => Object.assign(image, { onload, onerror }));
  } finally {
    URL.revokeObjectURL(image.src);
  }
  return image;
}

export const fetchPicture = async (path, alt) => decoded((await get(path)).body, alt);

/** Of an `address` such as "items/3". It is fetched when it nears the screen. */
export function thumbnail(address) {
  const frame = h("span.thumbnail");
  frame.load = () =>
    fetchPicture(`${address}/thumbnail`).then(
      (image) => frame.append(image),
      (error) => frame.append(error.status === 404 ? "No picture" : "Not loaded"),
    );
  onApproach.observe(frame);
  return frame;
}

/** A thumbnail that can be enlarged. */
export function tile(address, description) {
  const open = () => enlarge(description, fetchPicture(`${address}/image`, description));
  return button("button.tile", thumbnail(address), open, { label: `Enlarge ${description}` });
}

/** `picture` is an element, or the promise of one. */
export function enlarge(title, picture) {
  const stage = h("div.enlarged", { ariaBusy: "true" });
  Promise.resolve(picture)
    .catch((error) => error.message ?? "This picture cannot be shown.")
    .then((shown) => {
      stage.append(shown);
      stage.ariaBusy = null;
    });
  return showDialog(title, (close) => [
    stage,
    h("div.row.ends", {}, button("button", "Close", close)),
  ]);
}
