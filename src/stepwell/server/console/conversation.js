// Records as a conversation: what was said, the calls in between, and pending items in their places.

import { attachment, sources } from "./attachments.js";
import { Card } from "./card.js";
import { h, put } from "./dom.js";
import { clock, count, moment, sentence, words } from "./format.js";
import { parseIfJson, stringify } from "./json.js";
import { LiveReply } from "./live-reply.js";
import { markdown } from "./markdown.js";
import { Queue } from "./queue.js";
import { threadLink } from "./routes.js";
import { code, line, prose, spelled } from "./text.js";
import { badge, disclosure } from "./widgets.js";

const MOST_CALLS_KNOWN = 1000;
const MOST_RECORDS_KNOWN = 1000;
const SHOWN_CHILDREN = 5;
const ENDS_DRAFT = [
  "model_replied",
  "model_failed",
  "reply_held",
  "milestone_judged",
  "pending_opened",
  "run_interrupted",
  "run_ended",
];

const note = (tone, ...content) => h("p.note", { "data-tone": tone }, content);

export class Conversation {
  #thread;
  #cards;
  #agent;
  #calls = new Map();
  #drawn = []; // What each record drew, and the run that it began, so that a rewind can mark them.
  #answer = []; // The bubbles of the latest answer, which a check or a type may yet reject.
  #isCutOff = false;
  #isInPhase = false;
  #reply = new LiveReply();
  #queue = new Queue();
  tail = this.#reply.elements;
  held = this.#queue.element;
  wantsReasoning = true;

  /** `cards` outlives it, so that a half-written decision survives a change of page. */
  constructor(thread, cards, agent) {
    [this.#thread, this.#cards, this.#agent] = [thread, cards, agent];
  }

  isInUse(scroller) {
    const { top, bottom } = scroller.getBoundingClientRect();
    return [...this.#cards.values()].some(({ canDecide, element }) => {
      const box = canDecide && element.getBoundingClientRect();
      return box && box.bottom > top && box.top < bottom;
    });
  }

  live(event) {
    if (event.type === "text_delta") {
      this.#reply.write(event);
    } else if (event.type === "reasoning_delta") {
      this.#reply.think(event);
    } else if (event.type === "partial_output") {
      this.#reply.showOutput(event.value);
    } else if (event.type === "tool_progress") {
      put(this.#calls.get(event.call_id)?.gist ?? h("span"), line(event.message));
    } else if (event.type === "run_result") {
      this.#reply.end();
    }
  }

  draw(record) {
    const [own, read] = [this.#draw(record), this.#queue.take(record)];
    const elements = (record.type === "run_ended" ? [read, own] : [own, read]).flat(Infinity).filter(Boolean);
    this.#drawn.push({ elements, type: record.type, run: record.run_id });
    if (this.#drawn.length > MOST_RECORDS_KNOWN) this.#drawn.shift();
    return elements;
  }

  /** If the first dropped run began before the records that are shown, all of those are dropped. */
  #rewind({ run_ids, acted }) {
    const began = this.#drawn.findIndex(({ type, run }) => type === "run_started" && run === run_ids[0]);
    for (const { elements } of this.#drawn.slice(Math.max(began, 0))) {
      for (const element of elements.filter((each) => !each.matches(".dropped"))) {
        element.classList.add("dropped");
        element.querySelector(".who")?.append(h("strong", null, "Taken back"));
      }
    }
    const done = acted.length > 0 && [". What ", line(acted.join(", ")), " did stays done"];
    return note("warn", `${count(run_ids.length, "run")} left the conversation`, done);
  }

  #draw(record) {
    const isVoid = record.type === "stream_rule_fired" && ["stop", "retry"].includes(record.match.action);
    const isVerdict = record.type === "hooks_ran" && record.hook === "on_answer";
    if (record.type === "model_requested") this.#reply.begin();
    else if (isVoid || isVerdict || ENDS_DRAFT.includes(record.type)) this.#reply.end();
    switch (record.type) {
      case "request_accepted": {
        const { messages, input } = record.request;
        const data = input != null && this.#bubble("user", record.at, code(input));
        this.#queue.add(record, [data, messages.map((message) => this.#message(message, record.at))]);
        return null;
      }
      case "messages_added":
        return record.messages.map((message) => this.#message(message, record.at));
      case "model_replied": {
        const drawn = this.#message(record.message, record.at);
        const calls = record.message.parts.filter((part) => part.type === "tool_call");
        if (!this.#isCutOff) this.#answer = [];
        this.#isCutOff = !calls.length && record.finish !== "complete";
        if (calls.every((call) => call.name === "final_answer"))
          this.#answer.push(...drawn.flat().filter((each) => each?.matches?.(".message")));
        if (record.is_claim) this.#mark("Not checked yet");
        return drawn;
      }
      case "output_accepted":
        this.#answer.push(this.#output(record));
        if (this.#isInPhase) this.#mark("Not checked yet");
        return this.#answer.at(-1);
      case "noted":
        if (record.source === "output") this.#mark("Not accepted");
        return null;
      case "phase_begun":
        this.#isInPhase = true;
        return null;
      case "milestone_judged":
        this.#isInPhase = !record.passed;
        this.#mark(record.passed ? null : "Not accepted");
        return [record.text && this.#bubble("assistant", record.at, markdown(record.text)), this.#remark(record)];
      case "hooks_ran":
        if (record.hook !== "on_answer") return null;
        if (!record.paused) this.#mark(record.is_rejected ? "Not accepted" : null);
        return record.text && this.#bubble("assistant", record.at, markdown(record.text));
      case "answer_rewritten":
        this.#mark("Rewritten");
        this.#answer = [this.#bubble("assistant", record.at, markdown(record.text))];
        this.#mark("Not checked yet");
        return this.#answer;
      case "model_requested":
        return (record.results ?? []).map((result) =>
          this.#call(result.call_id, result.tool, { status: result.status, result }),
        );
      case "aside_heard":
        return [
          note("", "Asked on the side, while the thread was busy"),
          this.#bubble("user", record.at, prose(record.question)),
          this.#bubble("assistant", record.at, markdown(record.answer)),
        ];
      case "voted":
        this.#cards.get(record.item_id)?.addVotes([record.by]);
        return null;
      case "run_started":
        this.#isInPhase = false;
        this.#agent = record.agent || this.#agent;
        return null;
      case "handed_over":
        this.#agent = record.agent;
        return note("", line(record.agent), " took over");
      case "call_started":
        return this.#call(record.call_id, record.tool, { status: "running", given: record.arguments });
      case "call_ended":
        if (record.tool === "final_answer" && record.status !== "done") this.#mark("Not accepted");
        return this.#call(record.call_id, record.tool, { status: record.status, result: record });
      case "pending_opened": {
        const { item } = record;
        if (!this.#cards.has(item.id)) this.#cards.set(item.id, new Card(item));
        const call = item.call_id && this.#call(item.call_id, item.tool, { status: "waiting" });
        return [call, this.#cards.get(item.id).element];
      }
      case "pending_closed":
        this.#cards.get(record.item_id)?.close(record);
        return null;
      default:
        return this.#remark(record);
    }
  }

  #remark(record) {
    switch (record.type) {
      case "thread_forked":
        return note("", "Forked from ", h("a", { href: threadLink(record.source) }, line(record.source)));
      case "children_spawned": {
        // A call of a sub-agent has no start of its own. Its child's thread has the call's id.
        for (const { thread, target } of record.children) {
          if (this.#calls.has(thread) && !this.#calls.get(thread).result) {
            this.#call(thread, target, { status: "running" });
          }
        }
        const links = record.children
          .slice(0, SHOWN_CHILDREN)
          .map((child, n) => [n > 0 && ", ", h("a", { href: threadLink(child.thread) }, line(child.target))]);
        const others = record.children.length - links.length;
        return note("", "Started ", links, others > 0 && ` and ${others} more`);
      }
      case "node_ended":
        return record.status === "failed" && note("bad", line(`${record.node} failed: ${record.error}`));
      case "milestone_judged":
        return record.phase && note("", "Milestone ", line(record.phase), record.passed ? " passed" : " did not pass");
      case "model_failed":
        return note("warn", `The model gave no reply (${record.fault.kind})`);
      case "rewound":
        return this.#rewind(record.cut);
      case "compacted":
        return note("", "Earlier turns were summarised to make room");
      case "stalled":
        return note("bad", "The agent could not be loaded: ", line(record.error));
      case "run_interrupted":
        if (!record.text) return null;
        return this.#bubble("assistant", record.at, markdown(record.text), h("p.muted", null, "[cut off]"));
      case "run_ended": {
        if (record.reason === "answer") return record.output && this.#output(record);
        const isStopped = ["cancelled", "interrupted"].includes(record.reason);
        const how = isStopped ? sentence(record.reason) : `Failed (${words(record.reason)})`;
        return note(
          isStopped ? "warn" : "bad",
          h("strong", null, how),
          record.error && prose(record.error, "span.prose"),
        );
      }
      default:
        return null;
    }
  }

  #output({ at, output }) {
    return this.#bubble("assistant", at, code(output.get("value")));
  }

  #mark(verdict) {
    for (const bubble of this.#answer) {
      bubble.querySelector(".verdict")?.remove();
      bubble.classList.toggle("unaccepted", Boolean(verdict));
      if (verdict) bubble.querySelector(".who").append(h("strong.verdict", null, verdict));
    }
  }

  #bubble(role, at, ...content) {
    const who = role === "user" ? "User" : line(this.#agent || "Agent");
    const time = h("time", { title: moment(at) }, clock(at));
    return h(`div.message.${role}`, null, h("p.who", null, who, time), content);
  }

  #attachment = (part) => attachment(this.#thread, part);

  #message({ role, parts }, at) {
    const of = (type) => parts.filter((part) => part.type === type);
    const text = of("text")
      .filter((part) => !part.notice)
      .map((part) => part.text)
      .join(role === "user" ? "\n\n" : "");
    const files = parts.filter((part) => ["image", "file"].includes(part.type)).map(this.#attachment);
    const said = text && (role === "user" ? prose(text) : markdown(text));
    const cited = sources(of("text").flatMap((part) => part.citations));
    return [
      of("text").map((part) => part.notice && disclosure("details.aside", "Notice", () => prose(part.text))),
      of("reasoning").map(
        (part) => part.text && disclosure("details.aside", "Thinking", () => prose(part.text)),
      ),
      of("provider_block").map((part) =>
        disclosure("details.aside", `The provider ran ${spelled(part.tool)}`, () => prose(part.text)),
      ),
      (text || files.length > 0) && this.#bubble(role, at, said, files, cited),
      of("tool_call").map((part) => this.#call(part.id, part.name, { given: parseIfJson(part.arguments) })),
      of("tool_result").map((part) =>
        this.#call(part.call_id, "Result", { status: part.is_error ? "error" : "done", result: part }),
      ),
    ];
  }

  /** Gives the call's row if it is new, and otherwise updates the one that is there. */
  #call(id, tool, { status = "queued", given, result }) {
    const known = this.#calls.get(id);
    const call = known ?? { gist: h("span.gist"), state: h("span"), body: h("div.disclosed") };
    const fill = () =>
      put(
        call.body,
        call.given != null && [h("h3", null, "Arguments"), code(call.given)],
        call.result && [h("h3", null, "Result"), code(call.result.text), call.result.images.map(this.#attachment)],
      );
    call.given = given ?? call.given;
    call.result = result ?? call.result;
    put(call.gist, call.given != null && line(stringify(call.given)));
    put(call.state, badge(status));
    if (known) return call.element.open && void fill();
    const summary = h("summary", null, h("code", null, line(tool)), call.gist, call.state);
    call.element = h("details.call", { ontoggle: fill }, summary, call.body);
    this.#calls.set(id, call);
    if (this.#calls.size > MOST_CALLS_KNOWN) this.#calls.delete(this.#calls.keys().next().value);
    return call.element;
  }
}
