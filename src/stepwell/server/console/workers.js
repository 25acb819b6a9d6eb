// The processes that run threads, and how long work has waited for them and for people.

import { get } from "./api.js";
import { h, redraw } from "./dom.js";
import { panel, table, totals } from "./figures.js";
import { duration, number } from "./format.js";
import { KINDS } from "./inbox-filters.js";
import { line } from "./text.js";
import { loading } from "./widgets.js";

const age = (waiting) => (waiting.number ? duration(waiting.oldest_seconds) : "–");

function workerRow({ id, host, is_alive, is_this_server, threads }) {
  const detail = h("small", null, h("span.mono", null, line(id)), is_this_server && " · This server");
  const name = [line(host ?? "Unknown host"), detail];
  const state = h("span.badge", { "data-tone": is_alive ? "good" : "bad" }, is_alive ? "Alive" : "Gone");
  return [name, state, number(threads)];
}

function draw({ workers, queue, held, pending }) {
  const kinds = Object.entries(pending).map(([kind, x]) => [KINDS.get(kind), number(x.number), age(x)]);
  return [
    totals([
      ["Workers", number(workers.filter((worker) => worker.is_alive).length)],
      ["Threads at work", number(held)],
      ["Threads in the queue", number(queue.number)],
      ["Queue age", age(queue)],
    ]),
    panel("Workers", table("Workers", ["Worker", "State", "Threads"], workers.map(workerRow))),
    panel("Waiting for people", table("Waiting for people", ["Kind", "Items", "Oldest"], kinds)),
  ];
}

export function workersPane({ signal }) {
  const element = h("div.panels", null, loading());

  async function refresh() {
    const found = await get("workers", {}, signal);
    const ages = (key, value) => (key === "oldest_seconds" ? duration(value) : value);
    redraw(element, JSON.stringify(found, ages), () => draw(found));
  }

  return { element, refresh, intervalMs: 4000 };
}
