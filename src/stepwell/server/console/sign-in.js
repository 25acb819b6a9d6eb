// The token: from a link, or from a form. A host that signs people in by cookie needs neither.

import { checkToken, connection, hasViewer } from "./api.js";
import { conceal, reveal, startAfresh } from "./curtain.js";
import { h } from "./dom.js";
import { pausePolls, wakeAll } from "./poll.js";
import { decoded } from "./routes.js";
import { keep, recall } from "./settings.js";
import { Mistake, button, form, labelled } from "./widgets.js";

const isToken = (text) => /^[!-~]+$/.test(text);
let shown = null;
let inUse = recall("token");
let beforeLink = null; // The token that a link has replaced, until the server has accepted the link's.

/** The next answer from the server tells whose token it is. */
function accept(token) {
  if (token !== inUse) conceal();
  inUse = token;
  keep("token", token);
  shown?.remove();
  shown = null;
  pausePolls(false);
}

/** Out of the address bar and the history, before anything else is done. */
export function takeTokenFromAddress() {
  if (!location.hash.startsWith("#token=")) return;
  const token = decoded(location.hash.slice("#token=".length));
  history.replaceState(null, "", "#/inbox");
  if (!isToken(token)) return;
  beforeLink = token === inUse ? null : inUse;
  accept(token);
}

/** With no token, the server judges by the host's own sign-in, which may have been renewed in another tab. */
function waysOn() {
  const earlier = beforeLink;
  beforeLink = null;
  return [
    earlier && button("Go on with the earlier sign-in", () => accept(earlier)),
    button("I have signed in elsewhere: try again", () => accept(null), ".link"),
  ];
}

function whyAsked() {
  if (inUse) return "That sign-in is wrong, or has expired. A server that restarts may print a new link.";
  return hasViewer() && "Your session has ended.";
}

function askForToken() {
  if (shown) return;
  conceal();
  pausePolls(true);
  const input = h("input", { type: "password", required: true, autocomplete: "current-password" });

  async function submit() {
    const [, inLink] = input.value.trim().split("#token=");
    const token = inLink ? decoded(inLink) : input.value.trim();
    const refusal = new Mistake("The server does not accept that token.");
    if (!isToken(token)) throw refusal;
    await checkToken(token).catch((error) => Promise.reject(error.status === 401 ? refusal : error));
    accept(token);
  }

  const content = form(
    "form.stack",
    submit,
    h("img", { src: "console/icon.svg", alt: "", width: 44, height: 44 }),
    h("h1", null, "Sign in to Stepwell"),
    h("p.error", null, whyAsked()),
    h("p.muted", null, "Paste your token, or the link that ", h("code", null, "stepwell serve"), " printed."),
    labelled("Token", input),
    h("button.primary", null, "Sign in"),
    waysOn(),
  );
  shown = h("dialog.sign-in", { "aria-label": "Sign in", onclose: () => shown?.showModal() }, content);
  document.body.append(shown);
  shown.showModal();
}

export function signOut() {
  keep("token", null);
  startAfresh();
}

/** All tabs share the token, so a sign-in or a sign-out in one holds for the others. */
function followOtherTabs() {
  const token = recall("token");
  if (token === inUse) return;
  if (token) accept(token);
  else startAfresh();
}

export function watchSignIn() {
  connection.addEventListener("unauthorized", askForToken);
  connection.addEventListener("same-viewer", () => {
    beforeLink = null;
    if (!shown) reveal();
  });
  connection.addEventListener("other-viewer", startAfresh);
  addEventListener("storage", followOtherTabs);
  // The browser may keep a page that was left, and show it again on Back.
  addEventListener("pagehide", conceal);
  addEventListener("pageshow", ({ persisted }) => {
    if (!persisted) return;
    followOtherTabs();
    wakeAll();
  });
}
