// The pieces that every view is made of.

import { h } from "./dom.js";
import { store } from "./store.js";
import { number } from "./words.js";

export const PAGE = 50;

/** Our own sentences mark commands with backticks. */
export const prose = (text) => text.split("`").map((part, place) => (place % 2 ? h("code", part) : part));
export const pill = (tone, text) => h(`span.pill.${tone}`, text);
export const button = (kind, text, onclick, more = {}) => h(`button.${kind}`, { type: "button", onclick, ...more }, text);
/** A button that changes something. The server refuses a reader, so a reader is not shown it. */
export const action = (...parts) => !store.app.user.read_only && button(...parts);
export const empty = (title, ...lines) => h("div.empty", h("h2", title), lines.map((line) => h("p", prose(line))));
export const notice = (tone, title, ...rest) => h(`div.notice.${tone}`, { "data-key": title }, h("strong", title), rest);
/** The server's account of a fault, in which commands are marked. */
export const trouble = (title, message) => notice("bad", title, h("span", prose(message)));
export const card = (title, ...rest) => h("section.card", { "data-key": title }, h("header", h("h2", title)), rest);

/** A heading that starts with "#" is of a column of numbers. A row is its key, and then its cells. */
export function table(headings, rows) {
  const kind = (place) => (headings[place].startsWith("#") ? ".number" : "");
  const head = h("tr", headings.map((text, place) => h(`th${kind(place)}`, { scope: "col" }, text.replace("#", ""))));
  const body = rows.map(([key, ...cells]) => h("tr", { "data-key": key }, cells.map((cell, place) => h(`td${kind(place)}`, { "data-label": headings[place].replace("#", "") }, [cell]))));
  return h("div.scroll", h("table", h("thead", head), h("tbody", body)));
}

/** Pairs of a name and a value. A pair with no value is left out. */
export const facts = (pairs) => h("dl", pairs.filter(([, value]) => value != null).map(([name, value]) => [h("dt", name), h("dd", value)]));

/** The footer of page number `page`, counted from 0, of a list of `total` rows. */
export function pager(page, total, turnTo) {
  const [first, end] = [page * PAGE, Math.min((page + 1) * PAGE, total)];
  const turn = (text, by, possible) => button("small", text, () => turnTo(page + by), { disabled: !possible, "data-repeats": true });
  return total > PAGE && h("footer", h("span.dim.grow", `${number(first + 1)}–${number(end)} of ${number(total)}`), turn("Newer", -1, page > 0), turn("Older", 1, end < total));
}

export function toast(text, tone = "good") {
  const [node, toasts] = [h(`div.toast.${tone}`, prose(text)), document.getElementById("toasts")];
  toasts.append(node);
  // The popover that was shown last is in front of every dialog.
  toasts.togglePopover(false);
  toasts.showPopover();
  setTimeout(() => node.remove(), tone === "good" ? 4000 : 10000);
}

export const attempt = (work) => work.catch((error) => void toast(error.message, "bad"));

export function openDialog(kind, label, ...children) {
  const dialog = h(`dialog.${kind}`, { "aria-label": label }, children);
  dialog.onclose = () => dialog.remove();
  dialog.onmousedown = (event) => kind !== "ask" && event.detail < 2 && event.target === dialog && dialog.close();
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * Resolves to the form's values, or to null. `about` names what is acted on. Enter alone never confirms what cannot be undone.
 * The dialog stays open until `submit` has taken the values, and shows the error if it fails.
 */
export function ask({ title, about, text, fields = [], action: verb, danger = false, submit }) {
  return new Promise((resolve) => {
    const cancel = button("plain", "Cancel", () => dialog.close(), { autofocus: danger });
    const [confirm, footer, fault] = [h(`button.${danger ? "danger" : "primary"}`, verb), h("footer"), h("div", { role: "alert" })];
    footer.append(cancel, confirm);
    const form = h("form", h("h2", title), about && facts(about), h("p", text), fields, fault, footer);
    const dialog = openDialog("ask", title, form);
    dialog.addEventListener("close", () => confirm.disabled || resolve(null));
    form.onsubmit = async (event) => {
      event.preventDefault();
      const answers = Object.fromEntries(new FormData(form));
      confirm.disabled = cancel.disabled = true;
      try {
        await submit?.(answers);
        resolve(answers);
        dialog.close();
      } catch (error) {
        confirm.disabled = cancel.disabled = false;
        if (dialog.open) return fault.replaceChildren(trouble("That did not work", error.message));
        toast(error.message, "bad");
        resolve(null);
      }
    };
  });
}

/** The second click of a double-click would land on whatever the first one has brought under the pointer. */
export function ignoreSecondClicks() {
  const ignore = (event) => {
    if (event.detail < 2 || !event.target.closest("button:not([data-repeats]), a, label.tick")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener("click", ignore, true);
}
