// Small parts that several views share.

import { Problem } from "./api.js";
import { h, put, svg } from "./dom.js";
import { sentence } from "./format.js";
import { spelled } from "./text.js";

const ARMING_MS = 600;
const ICONS = {
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  threads: "M4 5h16v11H10l-4 4v-4H4zM8 9h8M8 12h5",
  plus: "M12 5v14M5 12h14",
  clip: "M19 11l-7.5 7.5a4.5 4.5 0 0 1-6.4-6.4l8-8a3 3 0 0 1 4.3 4.3l-8 8a1.5 1.5 0 0 1-2.1-2.1l7-7",
  check: "M5 13l4 4L19 7",
  alert: "M12 4l9 16H3zM12 10v4M12 17v.1",
  tree: "M9 3h6v5H9zM3 16h6v5H3zM15 16h6v5h-6zM12 8v4M6 16v-4h12v4",
  sliders: "M4 7h9M17 7h3M4 17h3M11 17h9M15 4v6M9 14v6",
  chart: "M4 20h16M7 20v-7M12 20V5M17 20v-10",
  clock: "M12 3a9 9 0 100 18 9 9 0 000-18zM12 7v5l3 2",
  file: "M6 3h8l4 4v14H6zM14 3v4h4",
  folder: "M3 6h6l2 2h10v11H3z",
  close: "M6 6l12 12M18 6L6 18",
};

export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));

export const badge = (status) => h("span.badge", { "data-status": status }, sentence(status));
export const loading = () => h("p.loading", { role: "status" }, "Loading…");
export const button = (label, onclick, style = "") => h(`button${style}`, { type: "button", onclick }, label);
export const labelled = (label, control) => h("label.field", null, h("span", null, label), control);

/** Null unless it is an http or https address. A label can say anything, so the host is shown beside it. */
export function webLink(url, label) {
  const address = /^https?:\/\//i.test(url ?? "") && URL.canParse(url) && new URL(url);
  if (!address) return null;
  const link = h("a", { href: address.href, target: "_blank", rel: "noopener noreferrer" }, label);
  return [link, h("span.muted", null, ` (${address.host})`)];
}

export function select(options, chosen, attributes) {
  const entries = options.map(([value, label]) => h("option", { value, selected: value === chosen }, label));
  return h("select", attributes, entries);
}

export const empty = (symbol, title, text, action) =>
  h("div.empty", null, icon(symbol), h("h2", null, title), h("p", null, text), action);

export function failure(error, thing = "page") {
  if (error.isOffline)
    return empty("alert", "No connection", "This will load once the server answers again.");
  if (error.status === 401) return loading();
  if (error.status === 403) return empty("alert", "You do not have access", spelled(error.message));
  if (error.status !== 404) return empty("alert", "Something went wrong", spelled(error.message));
  const back = h("a.button", { href: "#/inbox" }, "Go to the inbox");
  return empty("alert", `No such ${thing}`, "It may have been deleted, or may not be yours to read.", back);
}

/** Its content is built when it is first opened. */
export function disclosure(selector, summary, content) {
  const element = h(selector, null, h("summary", null, summary));
  const fill = () => element.append(h("div.disclosed", null, content()));
  element.addEventListener("toggle", fill, { once: true });
  return element;
}

export function toast(text) {
  const element = h("p.toast", null, spelled(text));
  document.querySelector(".toasts").append(element);
  setTimeout(() => element.remove(), 5000);
}

/** Keeps controls that have just appeared from taking a tap that was meant for what was there before. */
export function armSoon(controls) {
  for (const control of controls) control.disabled = true;
  setTimeout(() => controls.forEach((control) => (control.disabled = false)), ARMING_MS);
}

/** Something wrong with what a person typed. */
export class Mistake extends Error {}

/** It is sent once at a time. If `submit` throws, it says why and keeps what was typed. */
export function form(selector, submit, ...children) {
  const alert = h("p.error", { role: "alert" });
  const element = h(selector, { onsubmit, onkeydown }, children, alert);

  async function onsubmit(event) {
    event.preventDefault();
    if (element.hasAttribute("aria-busy")) return;
    element.setAttribute("aria-busy", "true");
    put(alert);
    try {
      await submit();
    } catch (error) {
      if (!(error instanceof Problem || error instanceof Mistake)) reportError(error);
      put(alert, spelled(error.message));
    } finally {
      element.removeAttribute("aria-busy");
    }
  }

  /** Ctrl+Enter sends the form only from one of its fields. On a button it presses that very button. */
  function onkeydown(event) {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey) || event.isComposing) return;
    event.preventDefault();
    const { target } = event;
    if (target.matches("button")) target.click();
    else if (target.matches("textarea, input, select")) element.querySelector("button:not([type])")?.click();
  }

  return element;
}
