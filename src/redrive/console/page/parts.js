// The pieces that every view is made of.

import { h } from "./dom.js";
import { store } from "./store.js";

/** Our own sentences mark commands with backticks. */
export const prose = (text) => text.split("`").map((part, place) => (place % 2 ? h("code", part) : part));
export const pill = (tone, text) => h(`span.pill.${tone}`, text);
export const button = (kind, text, onclick, more = {}) => h(`button.${kind}`, { type: "button", onclick, ...more }, text);
/** A button that changes something. The server refuses a reader, so a reader is not shown it. */
export const action = (...parts) => !store.app.user.read_only && button(...parts);
export const empty = (title, ...lines) => h("div.empty", h("h2", title), lines.map((line) => h("p", prose(line))));
export const notice = (tone, title, ...rest) => h(`div.notice.${tone}`, { "data-key": title }, h("strong", title), rest);
export const card = (title, ...rest) => h("section.card", { "data-key": title }, h("header", h("h2", title)), rest);

/** A heading that starts with "#" is of a column of numbers. A row is its key, and then its cells. */
export function table(headings, rows) {
  const kind = (place) => (headings[place].startsWith("#") ? ".number" : "");
  const head = h("tr", headings.map((text, place) => h(`th${kind(place)}`, { scope: "col" }, text.replace("#", ""))));
  const body = rows.map(([key, ...cells]) => h("tr", { "data-key": key }, cells.map((cell, place) => h(`td${kind(place)}`, [cell]))));
  return h("div.scroll", h("table", h("thead", head), h("tbody", body)));
}

/** Pairs of a name and a value. A pair with no value is left out. */
export const facts = (pairs) => h("dl", pairs.filter(([, value]) => value != null).map(([name, value]) => [h("dt", name), h("dd", value)]));

export function toast(text, tone = "good") {
  const node = h(`div.toast.${tone}`, text);
  document.getElementById("toasts").append(node);
  setTimeout(() => node.remove(), tone === "good" ? 4000 : 10000);
}

export const attempt = (work) => work.catch((error) => void toast(error.message, "bad"));

export function openDialog(kind, label, ...children) {
  const dialog = h(`dialog.${kind}`, { "aria-label": label }, children);
  dialog.onclose = () => dialog.remove();
  dialog.onmousedown = (event) => kind !== "ask" && event.target === dialog && dialog.close();
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Resolves to the form's values, or to null. `about` names what is acted on. Enter alone never confirms what cannot be undone. */
export function ask({ title, about, text, fields = [], action: verb, danger = false }) {
  return new Promise((resolve) => {
    const cancel = button("plain", "Cancel", () => dialog.close(), { autofocus: danger });
    const form = h("form", h("h2", title), about && facts(about), h("p", text), fields, h("footer", cancel, h(`button.${danger ? "danger" : "primary"}`, verb)));
    const dialog = openDialog("ask", title, form);
    dialog.addEventListener("close", () => resolve(null));
    form.onsubmit = (event) => {
      event.preventDefault();
      resolve(Object.fromEntries(new FormData(form)));
      dialog.close();
    };
  });
}
