// The pane with a thread's graph and the tree of its children.

import { get, threadPath } from "./api.js";
import { h, redraw } from "./dom.js";
import { drawGraph, drawTree, statusOfNode } from "./drawing.js";
import { number, words } from "./format.js";
import { itemPages } from "./item-pages.js";
import { threadLink } from "./routes.js";
import { line, prose } from "./text.js";
import { sendSignal } from "./thread-actions.js";
import { badge, button, empty, loading } from "./widgets.js";

const PAGE_CHILDREN = 12;
const MOST_ROWS = 60;
const KINDS_WITH_ITEMS = ["map", "loop", "best_of"];

const isActive = ({ status }) => status === "running" || status === "waiting";

/** Items count from 0, as they do in errors, in the timeline and in the ids of their threads. */
const nameOf = ({ kind }, { index }) => (KINDS_WITH_ITEMS.includes(kind) ? `Item ${index}` : "Its thread");

function nodeDetails(thread, node) {
  const counts = Object.entries(node.counts).map(([status, n]) => `${number(n)} ${words(status)}`);
  const maySignal = node.kind === "event" && node.status === "running" && thread.rights.includes("signal");
  const children = node.children.map((child) =>
    h(
      "li",
      null,
      h("a", { href: threadLink(child.thread) }, nameOf(node, child)),
      badge(child.status),
      child.error && line(child.error),
    ),
  );
  return [
    h("div.headline", null, h("h3", null, line(node.id)), badge(statusOfNode(node))),
    h("p.muted", null, line([`${words(node.kind)} ${node.target}`, ...counts].join(" · "))),
    node.error && prose(node.error),
    children.length > 0 && h("ul", null, children),
    maySignal && button("Send this event", () => sendSignal(thread, node.target)),
  ];
}

export function teamPane(thread, signal) {
  const [graph, tree, picked] = [
    h("div.canvas"),
    h("div.canvas"),
    h("div.picked", { "aria-live": "polite" }),
  ];
  const pages = itemPages();
  const graphSection = h("section", { hidden: true }, h("h2", null, "Workflow"), graph, picked, pages.element);
  const treeSection = h("section", { hidden: true }, h("h2", null, "Threads"), tree);
  const state = h("div", null, loading());
  let [nodes, known, nodesPage, pickedId, drawnAt, drawnPage] = [[], new Map(), {}];

  function pick(id) {
    pickedId = id;
    const node = nodes.find((each) => each.id === id);
    graph.querySelectorAll(".box").forEach((box, n) => box.setAttribute("aria-pressed", nodes[n] === node));
    pages.show(node, nodesPage);
    redraw(picked, node ?? null, () =>
      node
        ? nodeDetails(thread(), node)
        : h("p.muted", null, "Choose a node to see its children and errors."),
    );
  }

  /** What is below a thread that has ended and not changed is not fetched again. */
  async function walk(each, depth, rows, seen, above) {
    rows.push({ depth, thread: each, above });
    const key = `${each.records} ${each.id}`;
    const page =
      (!isActive(each) && known.get(key)) ||
      (await get("threads", { parent: each.id, limit: PAGE_CHILDREN }, signal));
    if (!page.items.some(isActive)) seen.set(key, page);
    let isCut = Boolean(page.next);
    for (const child of [...page.items].reverse()) {
      if (rows.length < MOST_ROWS) await walk(child, depth + 1, rows, seen, each);
      else isCut = true;
    }
    if (isCut) rows.push({ depth: depth + 1, more: each.id });
  }

  async function refresh() {
    const root = thread();
    const page = pages.query();
    if (!isActive(root) && drawnAt === root.cursor && drawnPage === page) return;
    nodes = (await get(threadPath(root.id, "/nodes"), page, signal)).items;
    nodesPage = page;
    graphSection.hidden = !nodes.length;
    if (nodes.length) drawGraph(graph, nodes, pick);
    pick(pickedId);
    const [rows, seen] = [[], new Map()];
    await walk(root, 0, rows, seen);
    [known, drawnAt, drawnPage] = [seen, root.cursor, page];
    treeSection.hidden = rows.length === 1;
    drawTree(tree, rows);
    const isAlone = !nodes.length && rows.length === 1;
    const hint = "When this thread gives a task to another agent, or runs a workflow, it is drawn here.";
    redraw(state, isAlone, () => isAlone && empty("tree", "No children", hint));
  }

  return { element: h("div.scroller", null, h("div.team", null, graphSection, treeSection), state), refresh };
}
