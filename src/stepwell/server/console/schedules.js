// Schedules, with their next and last runs. Starting a run and deleting ask first.

import { get, post, remove, search } from "./api.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { redrawInPlace } from "./figures.js";
import { ago, count, duration, moment } from "./format.js";
import { stringify } from "./json.js";
import { wakeAll } from "./poll.js";
import { go, operationsLink, threadLink } from "./routes.js";
import { line, spelled } from "./text.js";
import { badge, empty, loading, toast } from "./widgets.js";

const PAGE_SCHEDULES = 50;
const LATE_SECONDS = 60;
const UNITS = { day: 86400, hour: 3600, minute: 60 };

const pathOf = ({ name, owner }, verb = "") =>
  `schedules/${encodeURIComponent(name)}${verb}${search({ owner })}`;
const quoted = ({ name, owner }) => `“${spelled(name)}”${owner ? ` of ${spelled(owner)}` : ""}`;

function rhythm({ cron, timezone, every }) {
  if (cron) return [h("code", null, line(cron)), " ", line(timezone)];
  const [unit, size] = Object.entries(UNITS).find(([, size]) => every % size === 0) ?? ["second", 1];
  return every === size ? `Every ${unit}` : `Every ${count(every / size, unit)}`;
}

function untilNext({ next_at }) {
  if (next_at === null) return "Not while paused";
  const seconds = next_at - Date.now() / 1000;
  if (seconds < -LATE_SECONDS) return `Late by ${duration(-seconds)}`;
  return seconds < 90 ? "Soon" : `In ${duration(seconds)}`;
}

const sinceLast = ({ last_at }) => (last_at === null ? "Never" : ago(last_at));

async function toggle(schedule) {
  try {
    await post(pathOf(schedule, schedule.is_paused ? "/resume" : "/pause"));
    toast(`${quoted(schedule)} is ${schedule.is_paused ? "active again" : "paused"}.`);
  } catch (error) {
    toast(error.message);
  }
  wakeAll();
}

function runNow(schedule) {
  const text = h("p", null, "It starts one run, even if it is paused. Its next run stays as planned.");
  ask(`Run ${quoted(schedule)} now?`, text, "Start the run", async () => {
    go(threadLink((await post(pathOf(schedule, "/run"))).thread));
  });
}

function erase(schedule) {
  const text = h("p", null, "It starts no more runs. Those that it has started go on.");
  const act = async () => {
    await remove(pathOf(schedule));
    toast("The schedule was deleted.");
    wakeAll();
  };
  ask(`Delete ${quoted(schedule)}?`, text, "Delete for good", act, ".danger");
}

function actions(schedule) {
  const mayStop = schedule.rights.includes("unschedule");
  const mayStart = schedule.rights.includes("schedule") && schedule.rights.includes("run");
  const action = (label, act) => {
    const id = encodeURIComponent(JSON.stringify([act.name, schedule.owner, schedule.name]));
    return h("button", { id, onclick: () => act(schedule) }, label);
  };
  return h(
    "div.actions",
    { role: "group", "aria-label": `Actions on ${quoted(schedule)}` },
    schedule.is_paused ? mayStart && action("Resume", toggle) : mayStop && action("Pause", toggle),
    mayStart && action("Run now", runNow),
    mayStop && action("Delete", erase),
  );
}

function card(schedule) {
  const { name, owner, agent, input, is_paused, next_at, last_at, last_run, error } = schedule;
  const fact = (label, ...value) => h("div", null, h("dt", null, label), h("dd", null, value));
  const exactly = (at) => at !== null && h("small", null, moment(at));
  const state = h(
    "span.badge",
    { "data-tone": is_paused ? "warn" : "good" },
    is_paused ? "Paused" : "Active",
  );
  const outcome = last_run && h("a", { href: threadLink(last_run.thread) }, badge(last_run.status));
  return h(
    "article.panel.schedule",
    { "data-stop": true, tabindex: -1 },
    h("header", null, h("h2", null, line(name)), state),
    h("p.muted", null, line(typeof input === "string" ? input : stringify(input))),
    h(
      "dl",
      null,
      fact("Agent", line(agent ?? "Unknown"), owner && h("small", null, "for ", line(owner))),
      fact("When", rhythm(schedule)),
      fact("Next run", untilNext(schedule), exactly(next_at)),
      fact("Last run", sinceLast(schedule), " ", outcome, exactly(last_at)),
    ),
    error && h("p.error", null, "Its latest run could not be started: ", line(error)),
    actions(schedule),
  );
}

export function schedulesPane({ query: { after }, signal }) {
  const element = h("div.panels", null, loading());
  const none = () => empty("clock", "No schedules", "A schedule starts an agent at set times.");

  function draw({ items, next }) {
    const pager = h(
      "nav.pager",
      { "aria-label": "Pages" },
      after && h("a.button", { href: operationsLink("schedules") }, "First"),
      next && h("a.button", { href: operationsLink("schedules", { after: next }) }, "Next"),
    );
    return [items.length ? items.map(card) : none(), pager];
  }

  async function refresh() {
    const page = await get("schedules", { after, limit: PAGE_SCHEDULES }, signal);
    const facts = [stringify(page), page.items.map(untilNext), page.items.map(sinceLast)];
    redrawInPlace(element, facts, () => draw(page));
  }

  return { element, refresh, intervalMs: 4000 };
}
