// One pending item. It stays in its place once it is closed, and keeps its height, so that the next
// one's buttons do not slide under a finger.

import { Problem, get, itemPath, post } from "./api.js";
import { asidesOf, attemptOf, leadUp } from "./card-context.js";
import { isEdited, outcomeOf, votesOf, wordingOf } from "./choices.js";
import { h, put, redraw } from "./dom.js";
import { ago, moment } from "./format.js";
import { stringify } from "./json.js";
import { wakeAll } from "./poll.js";
import { itemLink, threadLink } from "./routes.js";
import { exact, fields, line, spelled } from "./text.js";
import { armSoon, button, form } from "./widgets.js";

const UNCONFIRMED = "The server did not confirm this. Try again: the same decision cannot count twice.";
const EDIT_OUTCOMES = {
  checking: ". Nothing has run yet: the changes are being checked",
  asked_again: ", but it has not run",
  refused: ", but it was refused, and did not run",
  unknown: ". Its thread tells whether it ran",
};

export class Card {
  #wording;
  #offered;
  #isSending = false;
  #withSource;
  #needsContext;
  #closed;
  #lead;
  #leadUp = h("div.context");
  #attempt = h("div.context");
  #asides = h("div.context");
  #facts = h("span");
  #votes = h("p.muted", { "aria-live": "polite" });
  #outcome = h("div.outcome", { role: "status" });
  #controls = h("div.controls");
  #footer = h("footer", null, this.#outcome, this.#controls);
  isClosed = false;

  constructor(item, { withSource = false } = {}) {
    this.item = item;
    this.#wording = wordingOf(item);
    this.#withSource = withSource; // In its own thread, a card has the conversation around it.
    this.#needsContext = withSource || item.kind === "uncertain";
    const { label, title, help } = this.#wording;
    const isQuestion = item.kind === "question";
    const isEcho = isQuestion && item.arguments.size === 1 && item.arguments.get("question") === item.reason;
    const source = withSource ? item.root : item.thread !== item.root && item.thread;
    this.element = h(
      "article.card",
      {
        tabindex: -1,
        "data-kind": item.kind,
        "data-stop": true,
        "aria-label": `${label} ${spelled(item.tool)}`,
      },
      h("p.kicker", null, h("strong", null, label), this.#facts),
      h("h2", null, title),
      help && h("p", null, help),
      !isQuestion && item.reason && h("p.reason", null, exact(item.reason)),
      item.untrusted.length > 0 &&
        h("p.note", { "data-tone": "warn" }, "Untrusted content from: ", line(item.untrusted.join(", "))),
      item.command && h("pre", { "aria-label": "Command" }, exact(item.command)),
      item.arguments.size > 0 && !isEcho && fields(item.arguments),
      this.#attempt,
      this.#leadUp,
      item.quorums.length > 0 && this.#votes,
      item.expires_at && h("p.muted", null, `Expires ${moment(item.expires_at)}`),
      source &&
        h("a.source", { href: threadLink(source) }, "Thread: ", line((withSource && item.title) || source)),
      this.#asides,
      this.#footer,
    );
    this.update(item);
  }

  /** An item from a record has no `decisions`. They come with the next listing. */
  update({ agent, owner, opened_at, closed, decisions, may_edit, may_grant, votes = [] }) {
    const facts = [agent, owner && `for ${owner}`, opened_at && ago(opened_at)].filter(Boolean).join(" · ");
    redraw(this.#facts, facts, () => line(facts));
    this.addVotes(votes);
    if (closed) return this.close(closed);
    const offered = decisions && [...decisions, may_edit && "edit", may_grant && "grant"].filter(Boolean);
    if (this.isClosed || !offered || String(offered) === String(this.#offered)) return;
    this.#offered = offered;
    // The buttons are about to change, so a key that was meant for one of them must find none.
    if (this.#controls.contains(document.activeElement)) this.element.focus({ preventScroll: true });
    this.#offer();
  }

  /** Votes come from records and from listings, in any order, and none is ever taken back. */
  addVotes(votes) {
    this.item.votes = [...new Set([...this.item.votes, ...votes])];
    const text = votesOf(this.item);
    redraw(this.#votes, text, () => line(text));
  }

  get canDecide() {
    return !this.isClosed && this.#offered?.length > 0;
  }

  /** Finds out what became of an item that a listing lacks. */
  async refresh(signal) {
    if (this.#isSending) return;
    try {
      this.update(await get(itemPath(this.item.id), {}, signal));
    } catch (error) {
      if (error.status !== 404) throw error;
      this.close({ how: "gone" });
    }
  }

  /** Loads what only the journal tells: once, and then again for as long as an edit is being checked. */
  async explain(signal) {
    const isChecking = this.element.dataset.closed === "checking";
    if (!this.#needsContext && !isChecking) return;
    let context;
    try {
      context = await get(itemPath(this.item.id, "/context"), {}, signal);
    } catch (error) {
      // The card can be decided without it, and the next refresh tries again.
      if (!(error instanceof Problem)) throw error;
      if (error.status !== 404) return;
      context = { asides: [] };
    }
    if (isChecking) this.#showOutcome(context.edit ?? { status: "unknown" });
    if (!this.#needsContext) return;
    this.#needsContext = false;
    put(this.#attempt, attemptOf(context));
    if (!this.#withSource) return;
    put(this.#leadUp, leadUp(context));
    put(this.#asides, asidesOf(this.item, context));
  }

  #showOutcome(edit) {
    const { how, decision, at } = this.#closed;
    const follows = EDIT_OUTCOMES[edit?.status];
    if (follows && this.element.dataset.closed === edit.status) return;
    this.element.dataset.closed = follows ? edit.status : (decision?.type ?? how);
    const said = edit?.detail || (decision?.reason ?? (edit ? decision.arguments : decision?.value));
    put(
      this.#outcome,
      h("strong", null, this.#lead, line(outcomeOf(this.item, this.#closed, !follows)), follows),
      said != null && [": ", exact(typeof said === "string" ? said : stringify(said))],
      edit?.item && [" ", h("a", { href: itemLink(edit.item) }, "Open the new item")],
      at && h("time", null, moment(at)),
    );
  }

  close(closed, lead = "") {
    if (this.isClosed || this.#isSending) return;
    this.isClosed = true;
    [this.#closed, this.#lead] = [closed, lead];
    if (this.#offered && this.#footer.isConnected)
      this.#footer.style.height = `${this.#footer.getBoundingClientRect().height}px`;
    if (this.element.contains(document.activeElement)) this.element.focus({ preventScroll: true });
    this.#showOutcome(isEdited(this.item, closed.decision) ? { status: "checking" } : null);
    // What a person was typing when another decided stays, for them to copy.
    const typed = [...this.#controls.querySelectorAll("textarea")].filter((x) => x.value);
    for (const control of typed) control.readOnly = true;
    put(
      this.#controls,
      typed.map((control) => control.closest("label")),
    );
  }

  #offer(focused) {
    const choices = this.#wording.choices.filter((choice) => this.#offered.includes(choice.needs ?? choice.type));
    if (!choices.length)
      return put(this.#controls, h("p.muted", null, "Waiting for someone who may decide this."));
    const buttons = choices.map((choice) =>
      choice.confirm
        ? button(choice.label, () => this.#open(choice), choice.style)
        : h(`button${choice.style}`, null, choice.label),
    );
    const atOnce = () => this.#send({ type: choices.find((choice) => !choice.confirm).type });
    put(this.#controls, form("form.stack", atOnce, h("div.actions", null, buttons)));
    armSoon(buttons.filter((each) => each.type === "submit"));
    buttons[choices.indexOf(focused)]?.focus();
  }

  #open(choice) {
    const input = choice.input?.();
    const back = () => this.#isSending || this.#offer(choice);
    const confirm = h(`button${choice.confirmStyle ?? ".primary"}`, null, choice.confirm);
    const actions = h("div.actions", null, confirm, button("Back", back));
    const submit = () => this.#send({ type: choice.type, ...choice.body?.(input.read()) });
    const element = form(
      "form.stack",
      submit,
      choice.note && h("p", null, choice.note),
      input?.element,
      actions,
    );
    element.addEventListener("keydown", (event) => event.key === "Escape" && !event.isComposing && back());
    put(this.#controls, element);
    armSoon([confirm]);
    element.querySelector("textarea, select, button:enabled").focus({ preventScroll: true });
    element.scrollIntoView({ block: "nearest" });
  }

  async #send(decision) {
    if (this.#isSending || this.isClosed) return;
    this.#isSending = true;
    try {
      const item = await post(itemPath(this.item.id, "/decision"), decision).finally(() => {
        this.#isSending = false;
      });
      for (const control of this.#controls.querySelectorAll("textarea")) control.value = "";
      this.update(item); // After a vote that is not the last, the item is still open.
    } catch (error) {
      if (error.isOffline) throw new Problem(error.status, UNCONFIRMED);
      if (error.status !== 409) throw error;
      const { closed } = await get(itemPath(this.item.id));
      if (!closed) throw error;
      this.close(closed, "Your decision came too late. ");
    } finally {
      wakeAll();
    }
  }
}

/** Brings cards, by id, up to date with a listing of open items. It adds those that are missing. */
export async function syncCards(cards, items, signal, options) {
  const listed = new Set(items.map((item) => item.id));
  const unlisted = [...cards.values()].filter((card) => !card.isClosed && !listed.has(card.item.id));
  for (const item of items) {
    if (cards.has(item.id)) cards.get(item.id).update(item);
    else cards.set(item.id, new Card(item, options));
  }
  await Promise.all(unlisted.map((card) => card.refresh(signal)));
  await Promise.all([...cards.values()].map((card) => card.explain(signal)));
}
