// Fields for arguments and answers. Each is `{element, read}`, and `read` throws a Mistake.

import { h } from "./dom.js";
import { editable, hasHidden, parseData, pretty } from "./json.js";
import { code, exact, spelled } from "./text.js";
import { Mistake, button, disclosure, labelled, select } from "./widgets.js";

export function textarea(text = "", attributes = {}) {
  const element = h("textarea", { rows: Math.min(text.split("\n").length, 12), ...attributes });
  element.value = text;
  return element;
}

// A phone would otherwise curl the quotes and capitalise the ids.
const literal = (text) =>
  textarea(text, { class: "mono", spellcheck: "false", autocapitalize: "off", autocorrect: "off" });

export function parseTyped(text, name) {
  try {
    return parseData(text);
  } catch {
    throw new Mistake(`${name} is not valid JSON. Write a number as 12.5, and put text in "double quotes".`);
  }
}

export function textInput(label, attributes) {
  const control = textarea("", { rows: 2, ...attributes });
  return { element: labelled(label, control), read: () => control.value };
}

export function jsonInput(label, value, name = label) {
  const control = literal(value === undefined ? "" : editable(value));
  return { element: labelled(label, control), read: () => parseTyped(control.value, name) };
}

function argumentInput(name, value) {
  if (typeof value !== "string") return jsonInput(exact(name), value, name);
  if (hasHidden(value)) return jsonInput([exact(name), " (as JSON, to show hidden characters)"], value, name);
  const control = literal(value);
  return { element: labelled(exact(name), control), read: () => control.value };
}

/** A field for each argument, or one for all, in which they can be added and removed. */
export function argumentsInput(values) {
  const inputs = [...values].map(([name, value]) => [name, argumentInput(name, value)]);
  const gather = () => new Map(inputs.map(([name, input]) => [name, input.read()]));
  let whole;

  function showWhole() {
    try {
      values = gather();
    } catch (error) {
      return toggle.replaceChildren(`${spelled(error.message)} Then edit as JSON`);
    }
    whole = jsonInput("Arguments", values, "That");
    element.replaceChildren(whole.element);
    element.querySelector("textarea").focus();
  }

  function read() {
    const given = whole ? whole.read() : gather();
    if (!(given instanceof Map)) throw new Mistake("The arguments must be a JSON object, in braces.");
    return given;
  }

  const toggle = button("Edit as JSON", showWhole, ".link");
  const element = h(
    "div.stack",
    null,
    inputs.map(([, input]) => input.element),
    toggle,
  );
  return { element, read };
}

function choiceInput(label, choices) {
  const options = choices.map(([text], index) => [String(index), spelled(text)]);
  const control = select([["", "Choose…"], ...options], "", { required: true });
  return { element: labelled(label, control), read: () => choices[control.value][1] };
}

const BLANKS = { string: "", integer: 0, number: 0, boolean: false, array: [], object: {} };

/** The plainest field that fits a JSON Schema. */
export function schemaInput(label, schema) {
  if (schema?.enum?.every((x) => typeof x === "string"))
    return choiceInput(
      label,
      schema.enum.map((x) => [x, x]),
    );
  if (schema?.type === "boolean")
    return choiceInput(label, [
      ["Yes", true],
      ["No", false],
    ]);
  if (!schema || schema.type === "string") return textInput(label, { required: true });
  const blanks = Object.entries(schema.properties ?? {})
    .filter(([name]) => schema.required?.includes(name))
    .map(([name, property]) => [name, BLANKS[property.type] ?? null]);
  const isNumber = schema.type === "integer" || schema.type === "number";
  const outline = schema.properties && new Map(blanks);
  const input = jsonInput(`${label} (${isNumber ? "a number" : "JSON"})`, outline, label);
  const help = disclosure("details.aside", "What it must look like", () => code(pretty(schema)));
  return { element: h("div.stack", null, input.element, help), read: input.read };
}

/** For what may be any JSON. It is text unless the person says otherwise. */
export function anyInput(label) {
  const text = textInput(label);
  const isJson = h("input", { type: "checkbox" });
  const element = h("div.stack", null, text.element, h("label.check", null, isJson, "Send it as JSON"));
  return { element, read: () => (isJson.checked ? parseTyped(text.read(), label) : text.read()) };
}
