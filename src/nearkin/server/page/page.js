// The page's start: signing in, the tabs, and the events that belong to no single view.

import { forgetToken, hasToken, server, setToken } from "./api.js";
import { byId } from "./dom.js";
import { showHistory } from "./history.js";
import { identify } from "./identify.js";
import { showIdentities } from "./identities.js";
import { complain, hush, whileBusy } from "./messages.js";
import { countWaiting, showReview } from "./review.js";
import { info, may, readInfo } from "./session.js";
import { counted } from "./words.js";

const POLL_MS = 20_000;

// The role that each view takes, and what brings it up to date.
const VIEWS = {
  identify: { role: "ask", show: async () => {} },
  review: { role: "enrol", show: showReview },
  identities: { role: "ask", show: showIdentities },
  history: { role: "admin", show: showHistory },
};

function currentView() {
  const name = location.hash.slice(1);
  return Object.hasOwn(VIEWS, name) && may(VIEWS[name].role) ? name : "identify";
}

async function showSummary() {
  await readInfo();
  const identities = counted(info.labels, "identity", "identities");
  byId("holdings").textContent = `${counted(info.images, "photo")} of ${identities}`;
  byId("limits").textContent =
    `Each up to ${info.max_upload_mb} MB and ${info.max_megapixels} megapixels`;
  byId("outlook").textContent = info.description;
  Object.assign(byId("doubt"), { textContent: info.warning, hidden: !info.warning });
}

async function showView() {
  const name = currentView();
  for (const section of byId("main").children) section.hidden = section.dataset.view !== name;
  for (const tab of byId("tabs").children) {
    tab.hidden = !may(VIEWS[tab.hash.slice(1)].role);
    tab.ariaCurrent = tab.hash === `#${name}` ? "page" : null;
  }
  await Promise.all([VIEWS[name].show(), name !== "review" && may("enrol") && countWaiting()]);
}

/** One of "main", "sign-in" and "offline". */
function showPart(part) {
  for (const id of ["main", "sign-in", "offline"]) byId(id).hidden = id !== part;
  byId("tabs").hidden = part !== "main";
  byId("sign-out").hidden = part !== "main" || !hasToken();
}

async function start() {
  const hadToken = hasToken();
  try {
    await showSummary();
  } catch (error) {
    if (error.status !== 401 && byId("sign-in").hidden) showPart("offline");
    if (error.status !== 401 || hadToken) complain(error);
    return;
  }
  hush();
  showPart("main");
  await showView().catch(complain);
}

function takePhotos(files) {
  if (!files.length || byId("main").hidden) return;
  location.hash = "identify";
  identify(files);
}

/** A key presses the button on show that names it, unless it is being typed or held down. */
function pressShortcut(event) {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (document.querySelector("dialog")) return;
  if (event.target.matches("textarea, input:not([type=checkbox], [type=file])")) {
    if (event.key === "Escape") event.target.closest("[tabindex]")?.focus();
    return;
  }
  const isMeant = (each) => each.ariaKeyShortcuts === event.key.toUpperCase() && each.offsetParent;
  const meant = [...document.querySelectorAll("[aria-keyshortcuts]")].find(isMeant);
  if (!meant) return;
  event.preventDefault();
  meant.click();
}

server.addEventListener("change", () => Promise.all([showSummary(), showView()]).catch(complain));
server.addEventListener("refusal", () => {
  forgetToken();
  showPart("sign-in");
  byId("token").focus();
});
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  whileBusy(event.target, () => {
    setToken(byId("token").value.trim());
    return start();
  });
};
byId("sign-out").onclick = () => {
  forgetToken();
  location.reload();
};
byId("start-again").onclick = () => whileBusy(byId("offline"), start);
for (const input of [byId("file"), byId("camera")]) {
  input.onchange = () => {
    takePhotos(input.files);
    input.value = ""; // so that the same file can be chosen again
  };
}
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  takePhotos(event.dataTransfer.files);
};
document.onpaste = (event) => takePhotos(event.clipboardData.files);
document.onkeydown = pressShortcut;
window.onhashchange = () => showView().catch(complain);
setInterval(() => {
  const isWatched = !document.hidden && !byId("main").hidden && may("enrol");
  if (isWatched) countWaiting().catch(() => {}); // the user's next action reports a failure
}, POLL_MS);
start();
