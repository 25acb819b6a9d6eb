// What a card shows of its item's context: what led to it, what to look up, and what was asked on the side.

import { runStarter } from "./api.js";
import { h, put } from "./dom.js";
import { moment } from "./format.js";
import { textInput } from "./inputs.js";
import { exact, prose } from "./text.js";
import { Mistake, disclosure, form } from "./widgets.js";

const ASIDE_SECONDS = 25; // The console gives up on a request after 30.

function facts(selector, rows) {
  const given = rows.filter(([, content]) => content);
  const entries = given.map(([name, content]) => [h("dt", null, name), h("dd", null, content)]);
  return given.length > 0 && h(selector, null, entries);
}

function quoted(who, text) {
  return text && h("div.quoted", null, h("p.who", null, who), prose(text));
}

export const leadUp = ({ message, said }) => [quoted("Asked", message), quoted("The agent wrote", said)];

export function attemptOf({ attempt }) {
  return facts("dl.fields.attempt", [
    ["Tried at", attempt?.at && `${moment(attempt.at)}\n${new Date(attempt.at * 1000).toISOString()}`],
    ["Idempotency key", attempt && exact(attempt.idempotency_key)],
  ]);
}

const exchange = ({ question, answer }) => [quoted("Asked on the side", question), quoted("Answer", answer)];

/** What has been asked while the item waited, and a way to ask more. */
export function asidesOf(item, { asides, may_ask }) {
  const list = h("div.stack.asides", { "aria-live": "polite" }, asides.map(exchange));

  function askForm() {
    const [start, input] = [runStarter(), textInput("Your question", { required: true })];
    const send = async () => {
      const question = input.read();
      const { result } = await start({
        thread: item.root,
        must_exist: true,
        input: question,
        on_busy: "aside",
        wait_seconds: ASIDE_SECONDS,
      });
      if (result?.error) throw new Mistake(`There is no answer. ${result.error}`);
      const answer = result?.text || "It has not come yet. It will be in the thread.";
      put(list, [...list.children], exchange({ question, answer }));
      input.element.querySelector("textarea").value = "";
    };
    return form("form.stack", send, input.element, h("div.actions", null, h("button", null, "Ask")));
  }

  return [list, may_ask && disclosure("details.aside.ask", "Ask the agent before you decide", askForm)];
}
