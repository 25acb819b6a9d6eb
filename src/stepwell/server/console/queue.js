// Messages that a thread has accepted and its model has not read. Each stays below the conversation until
// the record at which it is read, and takes its place there.

import { h } from "./dom.js";

const WHILE_WAITING = {
  steer: "Queued: it could not steer this run",
  interrupt: "Interrupting the run",
};
const AFTER_WAITING = {
  steer: "Was queued: it could not steer",
  interrupt: "Interrupted the run",
};

function mark(elements, label) {
  for (const who of elements.map((each) => each.querySelector(".who")).filter(Boolean)) {
    who.querySelector(".delivery")?.remove();
    if (label) who.append(h("strong.delivery", null, label));
  }
  return elements;
}

export class Queue {
  #requests = new Map();
  element = h("div.log.unread", { role: "log", "aria-label": "Not read yet" });

  add({ run_id, request }, drawn) {
    const elements = drawn.flat(Infinity).filter(Boolean);
    this.#requests.set(run_id, { elements, onBusy: request.on_busy });
    this.element.append(...mark(elements, WHILE_WAITING[request.on_busy] ?? "Queued"));
  }

  /** Gives the elements of the messages that leave the queue with this record. */
  take({ type, run_id, into }) {
    const own = this.#requests.get(run_id);
    if (type === "request_joined" && own) {
      own.into = into;
      mark(own.elements, "Steers the run at its next step");
      // It will be read before those that are queued.
      const ahead = [...this.#requests.values()].find((request) => !request.into);
      ahead?.elements[0]?.before(...own.elements);
    } else if (type === "run_started" && own) {
      return this.#remove(run_id, own.hasWaited && (AFTER_WAITING[own.onBusy] ?? "Was queued"));
    } else if (type === "model_requested") {
      return this.#removeSteering((request) => request.into, "Steered the run");
    } else if (type === "run_ended" && own) {
      return this.#remove(run_id, "Not run");
    } else if (type === "run_ended") {
      for (const request of this.#requests.values()) request.hasWaited = true;
      return this.#removeSteering((request) => request.into === run_id, "The run ended before it was read");
    }
    return [];
  }

  #removeSteering(isDue, label) {
    return [...this.#requests].flatMap(([id, request]) => (isDue(request) ? this.#remove(id, label) : []));
  }

  #remove(id, label) {
    const { elements } = this.#requests.get(id);
    this.#requests.delete(id);
    return mark(elements, label);
  }
}
