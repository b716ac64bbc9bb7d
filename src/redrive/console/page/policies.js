// Each consumer's rules, as ladders.

import { h } from "./dom.js";
import { table } from "./parts.js";
import { store } from "./store.js";
import { count, duration } from "./words.js";

const ENDINGS = { DeadLetter: ["bad", "Dead letter"], Invalid: ["warn", "Invalid"], Ignore: ["idle", "Ignore"], Stop: ["bad", "Stop the app"] };
const step = (tone, title, note) => h(`li.step.${tone}`, h("b", title), h("small", note));
const waits = (first, last) => (first === last ? duration(first) : `${duration(first)} to ${last == null ? "no limit" : duration(last)}`);

function retrySteps(stages) {
  const runs = [];
  for (const stage of stages) {
    if (runs.at(-1)?.[0].step !== stage.step) runs.push([]);
    runs.at(-1).push(stage);
  }
  return runs.map((run) => {
    const [first, last] = [run[0], run.at(-1)];
    const times = last.last_try == null ? "for ever" : `× ${last.last_try - first.first_try + 1}`;
    return step("good", `${first.step === "Retry" ? "Retry" : "Retry later"} ${times}`, `${waits(first.wait, last.last_wait)} apart`);
  });
}

function ladder(rule) {
  const last = rule.retries.at(-1);
  const rows = rule.retries.map((stage) => [
    stage.first_try,
    stage.last_try === stage.first_try ? stage.first_try : `${stage.first_try}–${stage.last_try ?? ""}`,
    stage.step === "Retry" ? "in place; its key waits" : "through the broker; its key goes on",
    waits(stage.wait, stage.last_wait),
    stage.total_wait == null ? "no limit" : duration(stage.total_wait),
  ]);
  const summary = last?.last_try ? `${count(last.last_try, "try", "tries")} over ${duration(last.total_wait)}` : "It never gives up";
  return h(
    "div.rule",
    h("div", h("small.dim", rule.title), h("code", rule.matches)),
    h("div",
      h("ol.steps",
        rule.pause && step("info", "Pause", "in an outage, tries are free"),
        retrySteps(rule.retries),
        rule.ending && step(...ENDINGS[rule.ending], rule.fate)),
      rule.order && h("small.dim", rule.order),
      last && h("details", h("summary", summary), table(["Try", "Where", "#Wait before it", "#Total wait"], rows))),
  );
}

export function policies() {
  return [
    h("p.dim", "The first rule that matches an error wins, and the message climbs its steps. These come from the code that the console loaded."),
    store.app.consumers.map((consumer) => {
      const timeout = consumer.timeout == null ? "no timeout" : `timeout ${duration(consumer.timeout)}`;
      return h(
        "section.card",
        { "data-key": `policy ${consumer.name}` },
        h("header", h("h2", consumer.name), h("span.dim", `${consumer.handler} · ${consumer.concurrency} at a time · ${consumer.order} · ${timeout}`)),
        consumer.types && h("footer.dim", consumer.types),
        consumer.parking && h("footer.dim", consumer.parking),
        consumer.rules.map(ladder),
      );
    }),
  ];
}
