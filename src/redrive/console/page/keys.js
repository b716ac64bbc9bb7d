// The keyboard. A control with `data-hotkey` is pressed by that key.

import { h } from "./dom.js";
import { button, openDialog } from "./parts.js";

const HELP = [
  ["1 – 4", "Go to a view"],
  ["/", "Search the dead letters"],
  ["j  k", "Next and previous cause or letter"],
  ["h  l", "Go to the causes, or to the letters"],
  ["Enter", "Open it"],
  ["x", "Tick a letter"],
  ["r  d  e", "Replay, discard or edit, after asking"],
  ["Esc", "Close"],
  ["t", "Light or dark"],
];

export function showKeys() {
  const rows = HELP.map(([keys, text]) => [h("dt", h("kbd", keys)), h("dd", text)]);
  const dialog = openDialog("help", "Keys", h("div", h("h2", "Keys"), h("dl", rows), h("footer", button("plain", "Close", () => dialog.close()))));
}

function move(scope, by) {
  const rows = [...scope.querySelectorAll(".row")];
  rows[Math.max(rows.indexOf(document.activeElement) + by, 0)]?.focus();
}

export function listen(search) {
  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    const scope = [...document.querySelectorAll("dialog[open]")].at(-1) ?? document;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (target.matches("input:not([type=checkbox]), textarea, select")) {
      if (target.id !== "search" || !["Enter", "ArrowDown"].includes(key)) return;
      move(scope, 1);
    } else if (key === "/" && scope === document) search();
    else if (key === "j" || (key === "ArrowDown" && target.matches(".row"))) move(scope, 1);
    else if (key === "k" || (key === "ArrowUp" && target.matches(".row"))) move(scope, -1);
    else if (key === "h") scope.querySelector(".cause[aria-pressed=true]")?.focus();
    else if (key === "x") target.closest(".line")?.querySelector("input")?.click();
    else if (key === "l") scope.querySelector(".letter")?.focus();
    else {
      const control = [...scope.querySelectorAll("[data-hotkey]")].find((found) => found.dataset.hotkey === key);
      if (!control) return;
      control.click();
    }
    event.preventDefault();
  });
}
