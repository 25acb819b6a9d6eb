// Keyboard shortcuts. None of them decides anything.

import { startThread } from "./new-thread.js";
import { go } from "./routes.js";

export const SHORTCUTS = [
  ["i", "Inbox"],
  ["t", "Threads"],
  ["n", "New thread"],
  ["j k", "Next or previous item"],
  ["1 2 3", "Conversation, timeline or tree"],
  ["/", "Write, or find"],
  ["Ctrl+Enter", "Send what you are typing"],
  ["Esc", "Close, or go back"],
  ["?", "This list"],
];

function step(by) {
  const stops = [...document.querySelectorAll("main [data-stop]")];
  const here = stops.findIndex((stop) => stop.contains(document.activeElement));
  const inView = () => stops.find((stop) => stop.getBoundingClientRect().top > 0);
  (here < 0 ? inView() : stops[here + by])?.focus();
}

/** A key that is held down must not press whatever its first press brought into focus. */
function ignoreRepeat(event) {
  if (!event.repeat || (event.key !== "Enter" && event.key !== " ")) return;
  const isSending = event.key === "Enter" && (event.ctrlKey || event.metaKey || event.target.matches("input"));
  if (!isSending && !event.target.matches("button, select, [role=button]")) return;
  event.preventDefault();
  event.stopPropagation();
}

export function listenToKeys(showHelp) {
  document.addEventListener("keydown", ignoreRepeat, { capture: true });
  const tab = (n) => () => document.querySelectorAll(".tabs a")[n]?.click();
  const actions = {
    i: () => go("#/inbox"),
    t: () => go("#/threads"),
    n: startThread,
    j: () => step(1),
    k: () => step(-1),
    1: tab(0),
    2: tab(1),
    3: tab(2),
    "/": () => document.querySelector("[data-find]")?.focus(),
    "?": showHelp,
  };
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    if (event.target.matches("input, textarea, select")) {
      if (event.key === "Escape") event.target.blur();
    } else if (actions[event.key] && !event.target.closest("form:has(textarea)")) {
      event.preventDefault();
      actions[event.key]();
    }
  });
}
