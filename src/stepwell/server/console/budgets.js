// Budgets, with how much of each is spent, and changing them.

import { get, remove, store } from "./api.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { gauge, panel, redrawInPlace, table } from "./figures.js";
import { cost, count, moment, number } from "./format.js";
import { wakeAll } from "./poll.js";
import { operationsLink } from "./routes.js";
import { line, spelled } from "./text.js";
import { Mistake, button, labelled, select } from "./widgets.js";

const PAGE_BUDGETS = 50;
const NEARLY_SPENT = 0.8;
const PERIODS = [
  ["day", "Each day"],
  ["month", "Each month"],
  ["", "For all time"],
];

const pathOf = (owner) => (owner === null ? "defaults/budget" : `budgets/${encodeURIComponent(owner)}`);
const nameOf = ({ owner }) => (owner === null ? "the default budget" : `the budget of ${spelled(owner)}`);

/** Without `budget`, it also asks whose it is. */
function edit(budget) {
  const owner = h("input", { autocapitalize: "off" });
  const dollars = h("input", { type: "number", min: 0, step: "any", value: budget?.cost });
  const tokens = h("input", { type: "number", min: 1, value: budget?.tokens });
  const per = select(PERIODS, budget ? (budget.per ?? "") : "month");
  const fields = [
    !budget && labelled("Owner (leave it empty for the default)", owner),
    labelled("US dollars", dollars),
    labelled("Tokens", tokens),
    labelled("Period (UTC)", per),
    h("p.muted", null, "It replaces the budget that was there. What has been spent still counts."),
  ];
  ask(budget ? `Change ${nameOf(budget)}` : "Set a budget", fields, "Save", async () => {
    if (dollars.valueAsNumber === 0) throw new Mistake("A budget must be more than 0 dollars.");
    const body = {
      cost: dollars.valueAsNumber || null,
      tokens: tokens.valueAsNumber || null,
      per: per.value || null,
    };
    if (!body.cost && !body.tokens) throw new Mistake("Give dollars, tokens or both.");
    await store(pathOf(budget ? budget.owner : owner.value.trim() || null), body);
    wakeAll();
  });
}

function lift(budget) {
  const text =
    budget.owner === null
      ? "Nothing will limit the owners who have no budget of their own."
      : "The default will hold for them. If there is none, nothing will limit what they spend.";
  const act = async () => {
    await remove(pathOf(budget.owner));
    wakeAll();
  };
  ask(`Remove ${nameOf(budget)}?`, h("p", null, text), "Remove the budget", act, ".danger");
}

function use(spent, most, text) {
  const share = spent / most;
  const tone = share >= 1 ? "bad" : share >= NEARLY_SPENT ? "warn" : "good";
  return h("div", null, text, share >= 1 && h("strong.error", null, " Used up"), gauge(share, tone));
}

function spent(budget) {
  const [dollars, tokens] = [
    budget.cost && cost(budget.cost),
    budget.tokens && count(budget.tokens, "token"),
  ];
  if (budget.owner === null) return [dollars, tokens].filter(Boolean).join(" and ");
  return [
    dollars && use(budget.spent_cost, budget.cost, `${cost(budget.spent_cost ?? 0)} of ${dollars}`),
    tokens && use(budget.spent_tokens, budget.tokens, `${number(budget.spent_tokens)} of ${tokens}`),
    budget.resets_at && h("small", null, `Resets ${moment(budget.resets_at)}`),
  ];
}

function row(budget, maySet) {
  const { owner, per, is_default } = budget;
  const action = (verb, act) => {
    const id = `${verb}-${encodeURIComponent(pathOf(owner))}`;
    return h(
      "button.link",
      { id, "aria-label": `${verb} ${nameOf(budget)}`, onclick: () => act(budget) },
      verb,
    );
  };
  const [, period] = PERIODS.find(([key]) => key === (per ?? ""));
  const isInherited = is_default && owner !== null;
  const heading = [
    owner === null ? h("i", null, "Any other owner") : line(owner),
    h("small", null, period, isInherited && ", by default"),
    maySet && h("div.actions", null, action("Change", edit), !isInherited && action("Remove", lift)),
  ];
  return [heading, spent(budget)];
}

export function budgetsPanel(query, rights, signal) {
  const maySet = rights.over_all.includes("set_budget");
  const list = h("div");
  const pageLink = (label, after) =>
    h("a.button", { href: operationsLink("spend", { ...query, after }) }, label);

  function draw({ items, next }) {
    const rows = items.map((budget) => row(budget, maySet));
    const pages = [query.after && pageLink("First", null), next && pageLink("Next", next)];
    return [
      rows.length ? table("Budgets", ["Owner", "Budget"], rows) : h("p.muted", null, "No budget is set."),
      h("nav.pager", { "aria-label": "Pages of budgets" }, pages),
    ];
  }

  async function refresh() {
    const page = await get("budgets", { after: query.after, limit: PAGE_BUDGETS }, signal);
    redrawInPlace(list, page, () => draw(page));
  }

  const add =
    maySet &&
    h(
      "div.actions",
      null,
      button("Set a budget", () => edit()),
    );
  return { element: panel("Budgets", list, add), refresh };
}
