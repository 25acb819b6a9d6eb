// One thread: its heading and actions, and one of three panes.

import { get, threadPath } from "./api.js";
import { chatPane } from "./chat.js";
import { unsent } from "./composer.js";
import { h, put, redraw } from "./dom.js";
import { cost, count, titleOf } from "./format.js";
import { poll } from "./poll.js";
import { filesLink, threadLink } from "./routes.js";
import { teamPane } from "./team.js";
import { line } from "./text.js";
import { cancel, erase, fork, goOn, remedyOf, save } from "./thread-actions.js";
import { timelinePane } from "./timeline.js";
import { badge, button, failure, loading } from "./widgets.js";
import { hasFiles } from "./workspace.js";

const PANES = new Map([
  ["", ["Conversation", chatPane]],
  ["timeline", ["Timeline", timelinePane]],
  ["tree", ["Tree", teamPane]],
]);
const ACTIONS = [
  ["cancel", "Cancel run", cancel],
  ["fork", "Fork", fork],
  ["export", "Export", save],
  ["delete", "Delete", erase],
];

function facts({ id, agent, owner, parent, queued, run }) {
  const usage = run?.result?.usage;
  const used = usage && [count(usage.input_tokens + usage.output_tokens, "token"), cost(usage.cost)];
  const all = [
    parent && h("a", { href: threadLink(parent, "tree") }, "Parent"),
    agent && line(agent),
    owner && ["for ", line(owner)],
    queued > 0 && `${queued} queued`,
    used && `last run: ${used.filter(Boolean).join(", ")}`,
    h("span.mono", null, line(id)),
  ];
  return all.filter(Boolean).map((fact) => h("span", null, fact));
}

export function threadView({ id, tab }, signal) {
  const shared = { cards: new Map(), agents: undefined };
  const [heading, status, meta] = [h("h1", { tabindex: -1 }), h("span", { "aria-live": "polite" }), h("p.meta")];
  const tabs = [...PANES].map(([key, [label]]) =>
    h("a", { href: threadLink(id, key), "data-key": key }, label),
  );
  const buttons = ACTIONS.map(([, label, act]) => button(label, () => act(thread), ".quiet"));
  const remedy = button("", () => (heading.focus(), goOn(thread)), ".quiet.way-on");
  const files = h("a", { href: filesLink(id) }, "Files");
  const header = h(
    "header.thread-head",
    { hidden: true },
    h("div.titles", null, h("div.headline", null, heading, status), meta),
    h("nav.tabs", { "aria-label": "Views of this thread" }, tabs, files),
    h("div.tools", { role: "group", "aria-label": "Actions" }, remedy, buttons),
  );
  const body = h("div.thread-body", null, loading());
  let thread, pane, leaving;

  function drawHeader() {
    const isActive = thread.status === "running" || thread.status === "waiting";
    const isOff = {
      cancel: !isActive || !thread.run,
      delete: Boolean(thread.parent) || thread.status === "running",
    };
    redraw(heading, titleOf(thread), () => line(titleOf(thread)));
    redraw(status, thread.status, () => badge(thread.status));
    redraw(meta, [thread.agent, thread.queued, thread.run?.result?.usage], () => facts(thread));
    ACTIONS.forEach(([right], n) => {
      buttons[n].hidden = !thread.rights.includes(right);
      buttons[n].disabled = isOff[right] ?? false;
    });
    remedy.hidden = !remedyOf(thread);
    redraw(remedy, remedyOf(thread) ?? null, () => remedyOf(thread));
    tabs[0].dataset.count = thread.pending || "";
    files.hidden = !hasFiles(thread);
    header.hidden = false;
  }

  async function refresh() {
    thread = await get(threadPath(id), {}, signal);
    shared.agents ??= (await get("agents", {}, signal)).items;
    drawHeader();
    if (!pane) open();
    const { signal: left } = leaving;
    await pane.refresh().catch((error) => {
      if (!left.aborted) throw error;
    });
  }

  function open() {
    const key = PANES.has(tab) ? tab : "";
    for (const link of tabs) link.setAttribute("aria-current", link.dataset.key === key ? "page" : "false");
    leaving?.abort();
    leaving = new AbortController();
    pane = PANES.get(key)[1](() => thread, leaving.signal, shared);
    put(body, pane.element);
  }

  function fail(error) {
    // What is on show stays through a passing fault, with whatever is being typed in it.
    if (pane && ![403, 404].includes(error.status) && !body.querySelector(".loading")) return;
    if (error.status === 404 && body.querySelector(".unsent")) return; // It may be being copied.
    leaving?.abort();
    pane = null;
    header.hidden ||= error.status === 404;
    put(body, failure(error, "thread"), error.status === 404 && unsent(id));
  }

  const wake = poll(signal, 1500, refresh, fail);
  signal.addEventListener("abort", () => leaving?.abort());

  function stay(route) {
    if (route.section !== "threads" || route.id !== id) return false;
    tab = route.tab;
    if (pane) open();
    wake();
    return true;
  }

  return { title: "Thread", element: h("div.thread", null, header, body), stay };
}
