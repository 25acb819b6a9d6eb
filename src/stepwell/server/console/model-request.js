// What the model was sent at one step.

import { get, threadPath } from "./api.js";
import { attachment } from "./attachments.js";
import { dialog } from "./dialog.js";
import { h, put } from "./dom.js";
import { count, sentence } from "./format.js";
import { code, line, prose } from "./text.js";
import { button, disclosure, failure, loading } from "./widgets.js";

const PAGE_MESSAGES = 40;

function part(thread, each) {
  switch (each.type) {
    case "image":
    case "file":
      return attachment(thread, each);
    case "provider_block":
      return [h("p.muted", null, "The provider ran ", h("code", null, line(each.tool))), code(each.text)];
    case "tool_call":
      return [h("p.muted", null, "Calls ", h("code", null, line(each.name))), code(each.arguments)];
    case "tool_result":
      return [
        h("p.muted", null, each.is_error ? "Error" : "Result"),
        code(each.text),
        each.images.map((file) => attachment(thread, file)),
      ];
    case "reasoning":
      return disclosure("details.aside", "Thinking", () => prose(each.text));
    default:
      return prose(each.text);
  }
}

const turn = (label, content) => h("section.turn", null, h("h3", null, label), content);

function messages(thread, all) {
  const draw = (each) => part(thread, each);
  const element = h("div.stack", { tabindex: -1 });

  function show(start) {
    const end = start + PAGE_MESSAGES;
    const move = (label, to) =>
      button(label, () => {
        show(to);
        element.focus();
      });
    put(
      element,
      start > 0 &&
        h("div.pager", null, move("First", 0), move("Earlier", Math.max(start - PAGE_MESSAGES, 0))),
      all.slice(start, end).map((x, n) => turn(`${start + n + 1}. ${sentence(x.role)}`, x.parts.map(draw))),
      end < all.length && h("div.pager", null, move("Later", end)),
    );
  }

  show(Math.max(all.length - PAGE_MESSAGES, 0));
  return element;
}

export async function showModelRequest(thread, record) {
  const body = h("div.stack", null, loading());
  dialog("What the model saw", body, "dialog.wide");
  let request;
  try {
    request = await get(threadPath(thread, "/request"), { at: record.cursor });
  } catch (error) {
    return put(body, failure(error, "step"));
  }
  const { model, system, searchable, settings, output_schema } = request;
  const tools = [...request.tools, ...request.provider_tools];
  put(
    body,
    h(
      "p.muted",
      null,
      line(model),
      ` · call ${record.attempt} · ${count(request.messages.length, "message")}`,
    ),
    disclosure("details.aside", count(tools.length, "tool"), () => code(tools)),
    searchable.length > 0 &&
      disclosure("details.aside", `${count(searchable.length, "tool")} to search for`, () => code(searchable)),
    disclosure("details.aside", "Settings", () => code({ ...settings, output_schema })),
    system && turn("Instructions", prose(system)),
    messages(thread, request.messages),
  );
}
