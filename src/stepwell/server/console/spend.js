// What was spent on models, by day, owner, agent and model. Days are those of UTC, as a budget's are.

import { get } from "./api.js";
import { budgetsPanel } from "./budgets.js";
import { h, redraw } from "./dom.js";
import { columns, gauge, panel, table, tableBehind, totals } from "./figures.js";
import { cost, number, sentence } from "./format.js";
import { go, operationsLink } from "./routes.js";
import { line } from "./text.js";
import { form, labelled, loading, select } from "./widgets.js";

const DAY_SECONDS = 86400;
const PERIODS = ["7", "30", "90"];
const MOST_BARS = 10;
const PAGE_ROWS = 1000;
const MOST_PAGES = 5;
const MEASURES = {
  cost: { of: (usage) => usage.cost ?? 0, write: cost },
  tokens: { of: (usage) => usage.input_tokens + usage.output_tokens, write: number },
};

const costOf = (usage) => cost(usage?.cost) || "–";
const cells = (usage) => [costOf(usage), number(usage ? MEASURES.tokens.of(usage) : 0)];

function sum(rows) {
  const add = (name) => rows.reduce((total, { usage }) => total + (usage[name] ?? 0), 0);
  const isPriced = rows.some(({ usage }) => usage.cost !== null);
  return {
    input_tokens: add("input_tokens"),
    output_tokens: add("output_tokens"),
    cost: isPriced ? add("cost") : null,
  };
}

async function report(query, signal) {
  const rows = [];
  let page;
  do {
    page = await get("usage", { ...query, after: page?.next, limit: PAGE_ROWS }, signal);
    rows.push(...page.items);
  } while (page.next && rows.length < PAGE_ROWS * MOST_PAGES);
  return { rows, total: page.total, isCut: Boolean(page.next) };
}

function ranking(field, { rows, isCut }, measure) {
  const sorted = rows.toSorted((a, b) => measure.of(b.usage) - measure.of(a.usage));
  const bars = sorted
    .slice(0, MOST_BARS)
    .map((x) => [x[field] ? line(x[field]) : h("i", null, "None"), x.usage]);
  const rest = sorted.slice(MOST_BARS);
  if (rest.length) bars.push([h("i", null, `${number(rest.length)} more`), sum(rest)]);
  const most = Math.max(...bars.map(([, usage]) => measure.of(usage)));
  const row = ([name, usage]) => [[name, gauge(measure.of(usage) / most)], ...cells(usage)];
  return panel(
    `By ${field}`,
    table(`Spend by ${field}`, [sentence(field), "Cost", "Tokens"], bars.map(row)),
    isCut && h("p.muted", null, `Only the first ${number(rows.length)} by name are compared.`),
  );
}

function filters(query, days, seesAll) {
  const onchange = () =>
    go(operationsLink("spend", { days: period.value, measure: measure.value, owner: owner.value.trim() }));
  const lengths = PERIODS.map((x) => [x, `${x} days`]);
  const period = select(lengths, days, { id: "period", onchange });
  const measures = [
    ["", "Cost"],
    ["tokens", "Tokens"],
  ];
  const measure = select(measures, query.measure, { id: "measure", onchange });
  const owner = h("input", { id: "owner", value: query.owner, "data-find": true, autocapitalize: "off" });
  const find = seesAll && form("form.find", onchange, labelled("Owner", owner));
  return h("div.filters", null, labelled("Period", period), labelled("Chart", measure), find);
}

export function spendPane({ query, rights, signal }) {
  const days = PERIODS.includes(query.days) ? query.days : "30";
  const seesAll = rights.over_all.includes("usage");
  const seesModels = seesAll || rights.over_own.includes("inspect");
  const fields = [seesAll && "owner", "agent", seesModels && "model"].filter(Boolean);
  const [summary, chart, rankings] = [h("div"), h("div", null, loading()), h("div.rankings")];
  const daily = tableBehind("Show as a table");
  const budgets = budgetsPanel(query, rights, signal);

  function drawDays({ rows }, since, measure, name) {
    const used = new Map(rows.map(({ day, usage }) => [day, usage]));
    const dateOf = (_, n) => new Date((since + n * DAY_SECONDS) * 1000).toISOString().slice(0, 10);
    const dates = Array.from({ length: Number(days) }, dateOf);
    const points = dates.map((day) => [day, used.has(day) ? measure.of(used.get(day)) : 0]);
    redraw(chart, [points, name], () =>
      rows.length
        ? columns(`${sentence(name)} by day`, points, measure.write)
        : h("p.muted", null, "No model was called in this period."),
    );
    const latestFirst = dates.toReversed().map((day) => [day, ...cells(used.get(day))]);
    redraw(daily.content, latestFirst, () =>
      table("Spend by day", ["Day (UTC)", "Cost", "Tokens"], latestFirst),
    );
  }

  async function refresh() {
    const since = (Math.floor(Date.now() / 1000 / DAY_SECONDS) - days + 1) * DAY_SECONDS;
    const load = (by) => report({ by, since, owner: query.owner }, signal);
    const [, byDay, ...others] = await Promise.all([budgets.refresh(), ...["day", ...fields].map(load)]);
    const { total } = byDay;
    const name =
      query.measure === "tokens" || !byDay.rows.some(({ usage }) => usage.cost) ? "tokens" : "cost";
    const isUnpriced = byDay.rows.length > 0 && total.cost === null;
    redraw(summary, total, () =>
      totals([
        ["Cost", costOf(total), isUnpriced && "No price is known"],
        ["Input tokens", number(total.input_tokens)],
        ["Of those, cached", number(total.cached_tokens)],
        ["Output tokens", number(total.output_tokens)],
      ]),
    );
    drawDays(byDay, since, MEASURES[name], name);
    redraw(rankings, [others, name], () =>
      others.map((found, n) => found.rows.length > 0 && ranking(fields[n], found, MEASURES[name])),
    );
  }

  const parts = [filters(query, days, seesAll), summary, panel("By day", chart, daily.element), rankings];
  return { element: h("div.panels", null, parts, budgets.element), refresh, intervalMs: 30_000 };
}
