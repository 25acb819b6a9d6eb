// Tables, charts and totals, for the views of operations.

import { h, redraw } from "./dom.js";
import { disclosure } from "./widgets.js";

/** `redraw`, after which the control that had the focus has it again. It is found by its id. */
export function redrawInPlace(element, facts, draw) {
  const focused = element.contains(document.activeElement) && document.activeElement.id;
  redraw(element, facts, draw);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

export const panel = (title, ...content) =>
  h("section.panel", { "aria-label": title }, h("h2", null, title), content);

/** Each figure is a label, a value, and perhaps a remark. */
export function totals(figures) {
  const total = ([label, value, remark]) =>
    h("div", null, h("dt", null, label), h("dd", null, value, remark && h("small", null, remark)));
  return h("dl.totals", null, figures.map(total));
}

/** The first cell of a row is its heading. */
export function table(label, headings, rows) {
  const head = headings.map((text) => h("th", { scope: "col" }, text));
  const row = ([first, ...rest]) =>
    h("tr", null, h("th", { scope: "row" }, first), ...rest.map((cell) => h("td", null, cell)));
  const parts = [h("thead", null, h("tr", null, head)), h("tbody", null, rows.map(row))];
  return h("table.figures", { "aria-label": label }, parts);
}

/** The page's policy allows no `style` attribute, so the share is set as a property. */
function filled(element, share) {
  element.style.setProperty("--share", Math.min(share || 0, 1));
  return element;
}

/** It only repeats a number that stands beside it. */
export const gauge = (share, tone = "tool") =>
  filled(h("span.gauge", { "aria-hidden": "true", "data-tone": tone }), share);

/** Each point is a label and a value, and `write` puts a value in words. */
export function columns(label, points, write) {
  const [peak, most] = points.reduce((best, point) => (point[1] > best[1] ? point : best));
  const column = ([name, value]) => filled(h("span", { title: `${name}: ${write(value)}` }), value / most);
  return h(
    "div.columns",
    { role: "img", "aria-label": `${label}. The highest is ${write(most)}, on ${peak}. A table follows.` },
    h("small", null, write(most)),
    h("div.plot", null, points.map(column)),
    h("div.axis", null, h("small", null, points[0][0]), h("small", null, points.at(-1)[0])),
  );
}

/** A place for the table of a chart. It stays open while its content is replaced. */
export function tableBehind(label) {
  const content = h("div");
  return { content, element: disclosure("details.aside", label, () => content) };
}
