// Users' text only ever goes into textContent, values and URL parameters.
"use strict";

const DRAWN_HEIGHT = 220;
const DRAWN_CANDIDATES = 2;
const PAGE_SIZE = 100;

const byId = (id) => document.getElementById(id);
const counted = (count, one, many = `${one}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

let photo = null; // the file that the answer is about
let listing = 0; // counts the requests for identities, so that a late reply is dropped

async function call(method, path, { query = {}, form, json } = {}) {
  const headers = {};
  let body;
  if (sessionStorage.token) headers.Authorization = `Bearer ${sessionStorage.token}`;
  if (json) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(json);
  }
  if (form) {
    body = new FormData();
    for (const [name, value] of Object.entries(form)) body.append(name, value);
  }
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, { method, headers, body });
  if (response.status === 401) {
    byId("sign-in").hidden = false;
    throw new Error(sessionStorage.token ? "That token is wrong." : "This server needs its token.");
  }
  if (!response.ok) {
    const { detail } = await response.json().catch(() => ({}));
    throw new Error(typeof detail === "string" ? detail : `The server answered ${response.status}.`);
  }
  return response.headers.get("Content-Type").includes("json") ? response.json() : response.blob();
}

function say(text, failed = false) {
  Object.assign(byId("message"), { textContent: text, hidden: !text });
  byId("message").classList.toggle("failed", failed);
}

// An event handler that shows what goes wrong.
const handler = (work) => async (event) => {
  event?.preventDefault();
  try {
    await work(event);
  } catch (error) {
    say(error.message, true);
  }
};

function fromTemplate(id) {
  const element = byId(id).content.firstElementChild.cloneNode(true);
  return [element, (selector) => element.querySelector(selector)];
}

// Returns whether the browser could show it.
async function showPicture(image, blob) {
  image.src = URL.createObjectURL(blob);
  const isShown = await image.decode().then(() => true, () => false);
  URL.revokeObjectURL(image.src);
  return isShown;
}

// An img element cannot send the token itself. An item that came as a vector has no picture.
const showThumbnail = (image, id) =>
  call("GET", `items/${id}/thumbnail`).then((blob) => showPicture(image, blob), () => false);

async function refresh() {
  const info = await call("GET", "info");
  const identities = counted(info.labels, "identity", "identities");
  byId("holdings").textContent = `${counted(info.images, "image")} of ${identities}. ${info.description}`;
  Object.assign(byId("doubt"), { textContent: info.warning, hidden: !info.warning });
  byId("limits").textContent = `Up to ${info.max_upload_mb} MB and ${info.max_megapixels} megapixels`;
  byId("sign-in").hidden = true;
  byId("main").hidden = false;
  await listIdentities(0);
}

async function identify(file) {
  if (!file) return;
  photo = file;
  byId("answer").hidden = true;
  say("Looking…");
  const answer = await call("POST", "identify", { form: { image: file } });
  if (photo !== file) return;
  await showPicture(byId("photo"), file);
  const why = answer.reason === "blank" ? ": the photo is blank" : "";
  byId("verdict").textContent = answer.label ?? `Unknown${why}`;
  byId("verdict").classList.toggle("named", answer.label !== null);
  byId("candidates").replaceChildren(...answer.candidates.map(candidateRow));
  byId("enrol").hidden = answer.reason === "blank";
  byId("new-label").value = "";
  byId("answer").hidden = false;
  say("");
}

function candidateRow(candidate, rank) {
  const [row, part] = fromTemplate("candidate");
  const details = "evidence" in candidate ? `, details ${candidate.evidence.toFixed(1)}` : "";
  part(".label").textContent = candidate.label;
  part(".note").textContent = `score ${candidate.score.toFixed(3)}${details}`;
  part(".confirm").onclick = handler(() => enrol(candidate.label));
  showThumbnail(part("img"), candidate.id).then((isShown) => {
    if (isShown && rank < DRAWN_CANDIDATES && candidate.points?.length && byId("photo").naturalWidth) {
      drawMatches(part("canvas"), byId("photo"), part("img"), candidate.points);
    }
  });
  return row;
}

// Points are in units of the square root of each image's area.
function drawMatches(canvas, left, right, points) {
  const [leftWidth, rightWidth] = [left, right].map(
    (image) => (DRAWN_HEIGHT * image.naturalWidth) / image.naturalHeight,
  );
  const [leftUnit, rightUnit] = [leftWidth, rightWidth].map((w) => Math.sqrt(w * DRAWN_HEIGHT));
  const rightStart = leftWidth + 8;
  Object.assign(canvas, { width: rightStart + rightWidth, height: DRAWN_HEIGHT, hidden: false });
  const pen = canvas.getContext("2d");
  pen.drawImage(left, 0, 0, leftWidth, DRAWN_HEIGHT);
  pen.drawImage(right, rightStart, 0, rightWidth, DRAWN_HEIGHT);
  pen.strokeStyle = "#ffd400";
  for (const [x, y, otherX, otherY] of points) {
    pen.moveTo(x * leftUnit, y * leftUnit);
    pen.lineTo(rightStart + otherX * rightUnit, otherY * rightUnit);
  }
  pen.stroke();
}

async function enrol(label) {
  const item = await call("POST", "items", { form: { image: photo, label } });
  byId("answer").hidden = true;
  await refresh();
  say(`${item.added ? "Enrolled the photo" : "The photo was enrolled already,"} as ${item.label}.`);
}

async function isEnrolled(label) {
  return call("GET", "items", { query: { label, limit: 1 } }).then(() => true, () => false);
}

async function listIdentities(offset) {
  const mine = ++listing;
  const query = { containing: byId("find").value, offset, limit: PAGE_SIZE };
  const { total, labels } = await call("GET", "labels", { query });
  if (mine !== listing) return;
  byId("identities")[offset ? "append" : "replaceChildren"](...labels.map(identityRow));
  byId("more").hidden = offset + labels.length >= total;
}

function identityRow({ label, images }) {
  const [row, part] = fromTemplate("identity");
  const shown = images > PAGE_SIZE ? `, of which the first ${PAGE_SIZE} are shown` : "";
  part(".label").textContent = label;
  part(".note").textContent = counted(images, "image") + shown;
  part("input").value = label;
  row.ontoggle = handler(async () => {
    if (!row.open) return;
    const items = await call("GET", "items", { query: { label, limit: PAGE_SIZE } });
    part(".images").replaceChildren(...items.map(itemFigure));
  });
  part("form").onsubmit = handler(async () => {
    const name = part("input").value.trim();
    if (name === label) return;
    if ((await isEnrolled(name)) && !confirm(`Merge ${label} into ${name}? This cannot be undone.`)) return;
    await call("PATCH", "labels", { json: { old: label, new: name } });
    await changed(`${label} is now ${name}.`);
  });
  part(".remove").onclick = handler(async () => {
    if (!confirm(`Erase ${label}, with ${counted(images, "image")}?`)) return;
    await call("DELETE", "labels", { query: { label } });
    await changed(`Removed ${label}.`);
  });
  return row;
}

function itemFigure(item) {
  const [figure, part] = fromTemplate("item");
  figure.title = item.path;
  showThumbnail(part("img"), item.id);
  part(".remove").onclick = handler(async () => {
    if (!confirm(`Erase this image of ${item.label}?`)) return;
    await call("DELETE", `items/${item.id}`);
    await changed(`Removed an image of ${item.label}.`);
  });
  return figure;
}

// An answer on show may name what has just been renamed or removed.
async function changed(text) {
  byId("answer").hidden = true;
  await refresh();
  say(text);
}

byId("file").onchange = handler(() => {
  const [file] = byId("file").files;
  byId("file").value = ""; // so that the same file can be chosen again
  return identify(file);
});
document.ondragover = (event) => event.preventDefault();
document.ondrop = handler((event) => identify(event.dataTransfer.files[0]));
byId("enrol").onsubmit = handler(async () => {
  const label = byId("new-label").value.trim();
  if ((await isEnrolled(label)) && !confirm(`${label} is enrolled. Add this photo to them?`)) return;
  await enrol(label);
});
byId("find").oninput = handler(() => listIdentities(0));
byId("more").onclick = handler(() => listIdentities(byId("identities").children.length));
byId("sign-in").onsubmit = handler(async () => {
  sessionStorage.token = byId("token").value.trim();
  await refresh();
  say("");
});
handler(refresh)();
