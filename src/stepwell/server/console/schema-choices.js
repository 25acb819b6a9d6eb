// The choices that a JSON Schema offers, where it offers nothing else.

import { stringify } from "./json.js";

const MOST_STEPS = 8; // A schema may refer to itself.

/** A part of a schema comes as a Map if its name, such as "value", is also that of a field of data. */
export const asObject = (part) => (part instanceof Map ? Object.fromEntries(part) : (part ?? {}));

/** Follows references within `root`. What stands beside a reference goes over what it points to. */
export function resolved(part, root, steps = 0) {
  const { $ref, ...rest } = asObject(part);
  if (typeof $ref !== "string" || !$ref.startsWith("#/") || steps > MOST_STEPS) return rest;
  const target = $ref
    .split("/")
    .slice(1)
    .reduce((within, name) => asObject(within)[name], root);
  return { ...resolved(target, root, steps + 1), ...rest };
}

const labelOf = (value) => (typeof value === "string" && value ? value : stringify(value));

/** Each as its label and its value. Null if the schema also takes other values. */
export function choicesOf(part, root, steps = 0) {
  const schema = resolved(part, root);
  if ("const" in schema) return [[labelOf(schema.title ?? schema.const), schema.const]];
  if (Array.isArray(schema.enum))
    return schema.enum.map((value, n) => [labelOf(schema.enumNames?.[n] ?? value), value]);
  if (schema.type === "null") return [["None", null]];
  if (schema.type === "boolean")
    return [
      ["Yes", true],
      ["No", false],
    ];
  const branches = schema.oneOf ?? schema.anyOf;
  if (!Array.isArray(branches) || steps > MOST_STEPS) return null;
  const each = branches.map((branch) => choicesOf(branch, root, steps + 1));
  return each.every(Boolean) ? each.flat() : null;
}
