// Fields for arguments and answers. Each is `{element, read}`, and `read` throws a Mistake.

import { h } from "./dom.js";
import { editable, hasHidden, parseData, parseIfJson, pretty } from "./json.js";
import { asObject, choicesOf, resolved } from "./schema-choices.js";
import { code, exact, line, spelled } from "./text.js";
import { Mistake, button, disclosure, labelled, select } from "./widgets.js";

export function textarea(text = "", attributes = {}) {
  const element = h("textarea", { rows: Math.min(text.split("\n").length, 12), ...attributes });
  element.value = text;
  return element;
}

// A phone would otherwise curl the quotes and capitalise the ids.
const LITERAL = { class: "mono", spellcheck: "false", autocapitalize: "off", autocorrect: "off" };
const literal = (text, attributes) => textarea(text, { ...LITERAL, ...attributes });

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

function choiceInput(label, choices, required) {
  const options = choices.map(([text], index) => [String(index), spelled(text)]);
  const control = select([["", "Choose…"], ...options], "", { required });
  return { element: labelled(label, control), read: () => choices[control.value]?.[1] };
}

function manyChoicesInput(label, choices) {
  const boxes = choices.map(() => h("input", { type: "checkbox" }));
  const rows = choices.map(([text], n) => h("label.check", null, boxes[n], line(text)));
  const element = h("fieldset", null, h("legend.muted", null, label), rows);
  return { element, read: () => choices.filter((_, n) => boxes[n].checked).map(([, value]) => value) };
}

/** Null if the schema is neither a choice nor a list of choices. */
function chooser(label, part, root, isRequired) {
  const { type, items } = resolved(part, root);
  const choices = choicesOf(type === "array" ? items : part, root);
  if (!choices) return null;
  return type === "array" ? manyChoicesInput(label, choices) : choiceInput(label, choices, isRequired);
}

/** A field that is left empty gives undefined, and so is left out. */
function propertyInput(label, { type }, required) {
  const control = type === "string" ? textarea("", { required }) : literal("", { required });
  const name = type === "string" ? label : `${label} (${isNumeric(type) ? "a number" : "JSON"})`;
  const parse = (text) => (type === "string" ? text : parseTyped(text, label));
  return { element: labelled(name, control), read: () => (control.value ? parse(control.value) : undefined) };
}

/** A field for each property. Null if none has a list of choices, since JSON then serves as well. */
function propertiesInput(schema) {
  const inputs = Object.entries(asObject(schema.properties)).map(([name, part]) => {
    const [property, isRequired] = [resolved(part, schema), Boolean(schema.required?.includes(name))];
    const label = spelled(typeof property.title === "string" ? property.title : name);
    const choice = chooser(label, property, schema, isRequired);
    return { name, isChoice: Boolean(choice), ...(choice ?? propertyInput(label, property, isRequired)) };
  });
  if (!inputs.some(({ isChoice }) => isChoice)) return null;
  const fields = inputs.map(({ element }) => element);
  return { element: h("div.stack", null, fields), read: () => new Map(inputs.map((x) => [x.name, x.read()])) };
}

const BLANKS = { string: "", integer: 0, number: 0, boolean: false, array: [], object: {} };
const isNumeric = (type) => type === "integer" || type === "number";

/** The plainest field that fits a JSON Schema. */
export function schemaInput(label, schema) {
  const choice = schema && (chooser(label, schema, schema, true) ?? propertiesInput(schema));
  if (choice) return choice;
  if (!schema || schema.type === "string") return textInput(label, { required: true });
  const blanks = Object.entries(schema.properties ?? {})
    .filter(([name]) => schema.required?.includes(name))
    .map(([name, property]) => [name, BLANKS[property.type] ?? null]);
  const outline = schema.properties && new Map(blanks);
  const input = jsonInput(`${label} (${isNumeric(schema.type) ? "a number" : "JSON"})`, outline, label);
  const help = disclosure("details.aside", "What it must look like", () => code(pretty(schema)));
  return { element: h("div.stack", null, input.element, help), read: input.read };
}

/** The verdict always reaches the agent, unless the person gives the call's exact result. */
export function findingInput(verdict) {
  const text = textInput("What you found (optional)");
  const isResult = h("input", { type: "checkbox" });
  const check = h("label.check", null, isResult, "This is the call’s exact result: pass on only this");

  function read() {
    const found = text.read().trim();
    if (!isResult.checked) return found ? `${verdict} Their note: ${found}` : verdict;
    if (!found) throw new Mistake("Write the result, or clear the box.");
    return parseIfJson(found);
  }

  return { element: h("div.stack", null, text.element, check), read };
}

/** For what may be any JSON. It is text unless the person says otherwise. */
export function anyInput(label) {
  const text = textInput(label);
  const isJson = h("input", { type: "checkbox" });
  const element = h("div.stack", null, text.element, h("label.check", null, isJson, "Send it as JSON"));
  return { element, read: () => (isJson.checked ? parseTyped(text.read(), label) : text.read()) };
}
