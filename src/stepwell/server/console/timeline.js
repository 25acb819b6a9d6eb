// Records as a timeline: one row each, with its states, duration, tokens and cost.

import { h, redraw } from "./dom.js";
import { lineOf } from "./record-lines.js";
import { clock, cost, count, duration, moment, number, sentence, tokens } from "./format.js";
import { Log, numberOf } from "./log.js";
import { showModelRequest } from "./model-request.js";
import { wakeAll } from "./poll.js";
import { threadLink } from "./routes.js";
import { code, line } from "./text.js";
import { fork } from "./thread-actions.js";
import { button, disclosure, form } from "./widgets.js";

const MOST_STARTS_KNOWN = 2000;
const STARTS = {
  run_started: (r) => `run ${r.run_id}`,
  model_requested: (r) => `model ${r.attempt}`,
  call_started: (r) => `call ${r.call_id}`,
  pending_opened: (r) => `item ${r.item.id}`,
  node_started: (r) => `node ${r.node}`,
};
const ENDS = {
  run_ended: STARTS.run_started,
  model_replied: STARTS.model_requested,
  model_failed: STARTS.model_requested,
  call_ended: STARTS.call_started,
  call_faulted: STARTS.call_started,
  call_deferred: STARTS.call_started,
  pending_closed: (r) => `item ${r.item_id}`,
  node_ended: STARTS.node_started,
};
const COUNTED = {
  "Model calls": (r) => r.type === "model_requested",
  "Tool calls": (r) => r.type === "call_started",
  Retries: (r) => r.type === "call_deferred" || (r.type === "model_failed" && (r.retry_at || r.fall_back)),
  Compactions: (r) => r.type === "compacted" || r.type === "trimmed",
  Recoveries: (r) => r.type === "recovered",
};

const usageOf = (record) => record.usage ?? record.report?.usage;

function totals(records) {
  // A run's end repeats the sum of its parts.
  const usages = records
    .filter((r) => r.type !== "run_ended")
    .map(usageOf)
    .filter(Boolean);
  const sum = (pick) => usages.reduce((total, usage) => total + pick(usage), 0);
  return [
    ["Tokens", number(sum((usage) => usage.input_tokens + usage.output_tokens))],
    ["Cost", usages.some((usage) => usage.cost != null) ? cost(sum((usage) => usage.cost ?? 0)) : "–"],
    ...Object.entries(COUNTED).map(([label, test]) => [label, number(records.filter(test).length)]),
  ];
}

function details(thread, record, start) {
  const asked = [record, start].find((each) => each?.type === "model_requested");
  const may = (right) => thread.rights.includes(right);
  const child = record.report?.thread ?? record.children?.[0]?.thread;
  const actions = [
    asked && may("inspect") && button("What the model saw", () => showModelRequest(thread.id, asked)),
    may("fork") && button("Fork from here", () => fork(thread, record.cursor)),
    child && h("a.button", { href: threadLink(child, "timeline") }, "Open child"),
  ];
  const traceback = record.fault?.traceback;
  return [h("div.actions", null, actions), traceback && code(traceback), code(record)];
}

function row(thread, record, starts) {
  const start = starts.get(ENDS[record.type]?.(record));
  if (STARTS[record.type]) starts.set(STARTS[record.type](record), record);
  if (starts.size > MOST_STARTS_KNOWN) starts.delete(starts.keys().next().value);
  const tool = starts.get(`call ${record.call_id}`)?.tool ?? record.call_id;
  const [label, text, tone] = lineOf(record, tool) ?? [sentence(record.type), ""];
  const usage = usageOf(record);
  const measures = [
    start && h("b", null, duration(record.at - start.at)),
    tokens(usage) && h("span", null, (record.estimated ? "about " : "") + tokens(usage)),
    usage?.cost != null && h("span", null, cost(usage.cost)),
  ];
  const states = record.states.length > 0 && h("small", null, record.states.map(sentence).join(" → "));
  const summary = [
    h("span.seq", null, String(numberOf(record.cursor))),
    h("time", { title: moment(record.at) }, clock(record.at)),
    h("strong", null, label),
    h("span.what", null, text && line(text), states),
    h("span.measures", null, measures),
  ];
  const element = disclosure("details.step", summary, () => details(thread(), record, start));
  element.dataset.tone = tone || "";
  element.firstChild.dataset.stop = "";
  return element;
}

/** `thread` gives the thread as it was last seen. */
export function timelinePane(thread, signal) {
  const stats = h("dl.stats");
  const range = h("p.muted");

  function changed(records) {
    const figures = totals(records);
    redraw(stats, figures, () => figures.map(([x, y]) => h("div", null, h("dt", null, x), h("dd", null, y))));
    const [first, last] = [records[0], records.at(-1)].map((record) => numberOf(record?.cursor));
    const whole = count(Math.max(thread().records, last), "record");
    range.textContent = `Figures for ${number(first)}–${number(last)} of ${whole}`;
  }

  const log = new Log(thread().id, signal, () => {
    const starts = new Map();
    const isInUse = (scroller) => scroller.querySelector("details[open]");
    return { draw: (record) => row(thread, record, starts), changed, isInUse };
  });
  log.element.ariaLabel = "Records";
  const wanted = h("input", {
    type: "number",
    min: 1,
    required: true,
    "data-find": true,
    enterkeyhint: "go",
  });

  async function jump() {
    const { cursor, records } = thread();
    await log.showFrom(`${cursor.split("-")[0]}-${Math.min(wanted.valueAsNumber, records) - 1}`);
    wakeAll();
  }

  const finder = form("form.jump", jump, h("label", null, "Go to record", wanted));
  const head = h("div.timeline-head", null, stats, h("div.range", null, range, finder));
  return { element: h("div.pane.timeline", null, head, log.element), refresh: () => log.refresh(thread()) };
}
