// A bounded window on a thread's journal, which follows its end. A renderer says what each record looks like:
//
//   draw(record)      gives its elements, and may change those of earlier records
//   live(event)       takes what is not a record, such as a piece of text
//   tail              is what stays below the thread's last record
//   held              is an element that stays below the records, also when later ones are not shown
//   wantsReasoning    is true if `live` takes pieces of reasoning
//   isInUse(element)  is true while the view must not scroll by itself
//   changed(records)  is told what the window now holds

import { Problem, get, stream, threadPath } from "./api.js";
import { h, put } from "./dom.js";
import { wakeAll } from "./poll.js";
import { button, loading, toast } from "./widgets.js";

const PAGE_RECORDS = 200;
const MOST_RECORDS = 600;
const NEAR_END_PIXELS = 60;
const PINNED_MS = 1000;
const CHANGES_STATUS = ["run_started", "pending_opened", "run_ended"];

export const numberOf = (cursor) => Number(cursor?.split("-")[1] ?? 0);

export class Log {
  #thread;
  #signal;
  #makeRenderer;
  #renderer;
  #entries = [];
  #before = null;
  #after = null;
  #hasLater = false;
  #followedTo = null;
  #following = null;
  #isPaging = false;
  #pinnedUntil = 0;
  #list = h("div.log", null, loading());
  #tail = h("div.log");
  #earlier = this.#pager(["First", () => this.showFrom("0-0")], ["Earlier", () => this.#showEarlier()]);
  #later = this.#pager(["Later", () => this.#showLater()], ["Latest", () => this.showLatest()]);
  element = h("section.scroller", { tabindex: 0 }, this.#earlier, this.#list, this.#tail, this.#later);

  constructor(thread, signal, makeRenderer) {
    [this.#thread, this.#signal, this.#makeRenderer] = [thread, signal, makeRenderer];
    signal.addEventListener("abort", () => this.#following?.abort());
    // A browser has six connections for a host, and hidden tabs must not use them up.
    document.addEventListener("visibilitychange", () => this.#following?.abort(), { signal });
  }

  /** Call it with the thread as it now stands. */
  async refresh({ status, cursor }) {
    if (this.#isPaging || this.#hasLater) return;
    const isFarBehind = numberOf(cursor) - numberOf(this.#after) > MOST_RECORDS;
    const isFirst = !this.#renderer;
    if (isFirst || (isFarBehind && this.#mayScroll())) await this.showLatest();
    if (isFirst && numberOf(this.#after) > numberOf(cursor)) wakeAll(); // The heading is behind the records.
    if (!this.#following && (status === "running" || cursor !== this.#followedTo)) this.#follow(cursor);
  }

  /** Adds an element that no record stands for. */
  append(element) {
    if (!this.#renderer || this.#hasLater) return;
    this.#list.append(element);
    this.#entries.at(-1)?.elements.push(element);
  }

  /** If the view is at the end, it still is after `change`, unless the person scrolls meanwhile. */
  async stayAtEnd(change) {
    const [mayScroll, top] = [this.#renderer && this.#mayScroll(), this.element.scrollTop];
    await change();
    if (mayScroll && this.element.scrollTop === top) this.#scrollToEnd();
  }

  showLatest() {
    return this.#turn({}, (page) => {
      this.#draw(page.items, page.before, page.after, false);
      this.#scrollToEnd();
    });
  }

  /** For one who has just written: their message is still to come, and they want to see it. */
  async showEnd() {
    this.#pinnedUntil = performance.now() + PINNED_MS;
    if (this.#hasLater) await this.showLatest();
    this.#scrollToEnd();
  }

  showFrom(after) {
    return this.#turn({ after }, (page) => {
      this.#draw(page.items, page.before, page.after, page.has_more);
      this.element.scrollTop = 0;
    });
  }

  #showEarlier() {
    return this.#turn({ before: this.#before }, (page) => {
      const all = [...page.items, ...this.#records];
      const [kept, isCut] = [all.slice(0, MOST_RECORDS), all.length > MOST_RECORDS];
      const after = isCut ? kept.at(-1).cursor : this.#after;
      this.#keepPlace(() => this.#draw(kept, page.before, after, isCut || this.#hasLater));
    });
  }

  #showLater() {
    return this.#turn({ after: this.#after }, (page) => {
      const all = [...this.#records, ...page.items];
      const kept = all.slice(-MOST_RECORDS);
      const before = all.length > MOST_RECORDS ? kept[0].cursor : this.#before;
      this.#keepPlace(() => this.#draw(kept, before, page.after, page.has_more));
    });
  }

  get #records() {
    return this.#entries.map(({ record }) => record);
  }

  #pager(...actions) {
    const buttons = actions.map(([label, act]) => button(label, () => act().then(wakeAll, this.#complain)));
    return h("div.pager", { hidden: true }, buttons);
  }

  #complain = (error) => {
    if (error instanceof Problem) toast(error.message);
    else if (error.name !== "AbortError") reportError(error);
  };

  async #turn(query, show) {
    if (this.#isPaging) return;
    this.#isPaging = true;
    this.#following?.abort();
    this.#following = null;
    try {
      show(await get(threadPath(this.#thread, "/records"), { ...query, limit: PAGE_RECORDS }, this.#signal));
    } finally {
      this.#isPaging = false;
    }
  }

  #draw(records, before, after, hasLater) {
    [this.#before, this.#after, this.#followedTo, this.#hasLater] = [before, after, after, hasLater];
    this.#renderer = this.#makeRenderer();
    this.#entries = [];
    put(this.#list);
    put(this.#tail, !hasLater && this.#renderer.tail, this.#renderer.held);
    for (const record of records) this.#add(record);
    this.#changed();
  }

  #add(record) {
    const elements = [this.#renderer.draw(record)].flat(Infinity).filter(Boolean);
    this.#entries.push({ record, elements });
    this.#list.append(...elements);
  }

  #changed() {
    this.#earlier.hidden = !this.#before;
    this.#later.hidden = !this.#hasLater;
    this.#renderer.changed?.(this.#records);
  }

  #keepPlace(change) {
    const topOf = (entry) => entry?.elements[0]?.getBoundingClientRect().top;
    const anchor = this.#entries.find((entry) => topOf(entry) >= this.element.getBoundingClientRect().top);
    const top = topOf(anchor);
    change();
    this.element.scrollTop += topOf(this.#entries.find(({ record }) => record === anchor?.record)) - top || 0;
  }

  #mayScroll() {
    if (performance.now() < this.#pinnedUntil) return true;
    const { scrollHeight, scrollTop, clientHeight } = this.element;
    return (
      scrollHeight - scrollTop - clientHeight < NEAR_END_PIXELS && !this.#renderer.isInUse?.(this.element)
    );
  }

  #scrollToEnd() {
    this.element.scrollTop = this.element.scrollHeight;
  }

  /** If the stream breaks, the next `refresh` opens another after the last record that came. */
  async #follow(cursor) {
    if (this.#signal.aborted) return;
    const following = (this.#following = new AbortController());
    const take = (events) => following.signal.aborted || this.#take(events);
    const query = { after: this.#after, reasoning: this.#renderer.wantsReasoning };
    try {
      await stream(threadPath(this.#thread, "/events"), query, following.signal, take);
      if (!following.signal.aborted) this.#followedTo = cursor;
    } catch (error) {
      if (!(error instanceof Problem) && !following.signal.aborted) reportError(error);
    } finally {
      if (this.#following === following) this.#following = null;
    }
  }

  #take(events) {
    const mayScroll = this.#mayScroll();
    for (const event of events) {
      if (!event.cursor) {
        this.#renderer.live?.(event);
      } else if (this.#entries.length >= MOST_RECORDS + PAGE_RECORDS && !mayScroll) {
        // Someone is reading. Rather than drop what they see, stop following.
        this.#hasLater = true;
        this.#following.abort();
        put(this.#tail, this.#renderer.held);
        break;
      } else {
        this.#add(event);
        this.#after = event.cursor;
      }
    }
    if (mayScroll && this.#entries.length > MOST_RECORDS) {
      const dropped = this.#entries.splice(0, this.#entries.length - MOST_RECORDS);
      for (const element of dropped.flatMap((entry) => entry.elements)) element.remove();
      this.#before = this.#entries[0].record.cursor;
    }
    if (events.some((event) => event.cursor)) this.#changed();
    if (mayScroll) this.#scrollToEnd();
    if (events.some(({ type }) => CHANGES_STATUS.includes(type))) wakeAll();
  }
}
