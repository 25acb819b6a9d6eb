// Choosing the files that go with a message.

import { h, put } from "./dom.js";
import { bytes } from "./format.js";
import { line, spelled } from "./text.js";
import { Mistake, button, icon } from "./widgets.js";

const MOST_BYTES = 20_000_000; // In base64 they must fit in the server's largest body.

function encoded(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, url: reader.result });
    reader.onerror = () => reject(new Mistake(`${file.name} cannot be read. Remove it, and attach it again.`));
    reader.readAsDataURL(file);
  });
}

/** Files can also be pasted into `box`, or dropped on it. */
export function filePicker(box) {
  let files = [];
  const input = h("input", { type: "file", multiple: true, hidden: true, onchange });
  const opener = button(icon("clip"), () => input.click(), ".quiet.attach");
  const list = h("ul.chosen", { "aria-label": "Attached files", "aria-live": "polite" });
  opener.ariaLabel = opener.title = "Attach files";

  function show(chosen) {
    files = chosen;
    put(list, files.map(row));
  }

  function row(file) {
    const remove = button(icon("close"), () => (without([file]), opener.focus()), ".quiet");
    remove.ariaLabel = `Remove ${spelled(file.name)}`;
    return h("li", null, line(file.name), h("span.muted", null, bytes(file.size)), remove);
  }

  const without = (gone) => show(files.filter((file) => !gone.includes(file)));

  function onchange() {
    show([...files, ...input.files]);
    input.value = "";
  }

  function receive(event, transfer) {
    if (!transfer?.files.length) return;
    event.preventDefault();
    show([...files, ...transfer.files]);
  }

  /** Gives the files as the API takes them, and a function to call once they are sent. */
  async function read() {
    const chosen = files;
    const size = chosen.reduce((sum, file) => sum + file.size, 0);
    if (size > MOST_BYTES) {
      throw new Mistake(`The files have ${bytes(size)}, and a message takes ${bytes(MOST_BYTES)}. Remove some.`);
    }
    return [await Promise.all(chosen.map(encoded)), () => without(chosen)];
  }

  // An office program copies a picture of the text beside the text, and then the text is what is meant.
  box.addEventListener("paste", (x) => x.clipboardData.getData("text") || receive(x, x.clipboardData));
  box.addEventListener("drop", (x) => receive(x, x.dataTransfer));
  return { elements: [list, input, opener], read };
}
