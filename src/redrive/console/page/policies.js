// Each consumer's rules, as ladders. The words are those of `redrive explain`, and this file only lays them out.

import { h } from "./dom.js";
import { table } from "./parts.js";
import { store } from "./store.js";

const TONES = { Pause: "info", Retry: "good", RetryLater: "good", DeadLetter: "bad", Invalid: "warn", Ignore: "idle", Stop: "bad" };

const ladder = ({ title, matches, steps, pauses, tries, outcome, order }) =>
  h("div.rule",
    h("div", h("small.dim", title), h("code", matches)),
    h("div",
      h("ol.steps", steps.map(([name, label]) => h(`li.step.${TONES[name]}`, h("b", label)))),
      pauses.map((text) => h("p", text)),
      h("p", outcome, " ", order && h("span.dim", order)),
      tries.length > 0 && h("details", h("summary", "Each try"), table(["Try", "#Wait", "#Total wait", "How"], tries.map((row) => [row[0], ...row])))));

export function policies() {
  return [
    h("p.dim", "The first rule that matches an error wins, and the message climbs its steps. These come from the code that the console loaded."),
    store.app.consumers.map(({ name, handler, notes, ladders }) =>
      h("section.card",
        { "data-key": `policy ${name}` },
        h("header", h("h2", name), h("span.dim", handler)),
        h("div.notes.dim", notes.map((text) => h("p", text))),
        ladders.map(ladder))),
  ];
}
