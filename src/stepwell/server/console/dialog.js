// Modal dialogs. The browser traps the focus in one, closes it on Escape, and gives the focus back.

import { h } from "./dom.js";
import { armSoon, button, form, icon } from "./widgets.js";

/** The browser tells of a closing only later, and until then the dialog's fields would still be on the page. */
function dismiss(element) {
  element.close();
  element.remove();
}

export function dialog(title, content, selector = "dialog") {
  const close = h("button.quiet", { "aria-label": "Close", onclick: () => dismiss(element) }, icon("close"));
  const element = h(
    selector,
    { "aria-label": title, onclose: () => element.remove() },
    h("header", null, h("h2", null, title), close),
    content,
  );
  document.body.append(element);
  element.showModal();
  element.querySelector("textarea, input")?.focus();
  return element;
}

/** Asks, and closes once `act` has succeeded. */
export function ask(title, content, verb, act, style = ".primary") {
  const confirm = h(`button${style}`, null, verb);
  const actions = h(
    "div.actions",
    null,
    confirm,
    button("Back", () => dismiss(element)),
  );
  const submit = async () => {
    await act();
    dismiss(element);
  };
  const element = dialog(title, form("form.stack", submit, content, actions));
  if (style === ".danger") armSoon([confirm]);
}
