// Starts a replay or a discard, and shows how it goes.

import { h } from "./dom.js";
import { list } from "./listing.js";
import { ask, attempt, button, notice } from "./parts.js";
import { api, refresh, store } from "./store.js";
import { count, number } from "./words.js";

let awaited = null;

const replayFields = () => [
  h("label.check", h("input", { type: "checkbox", name: "trial", checked: true }), "Send 10 first, and stop if one fails again"),
  h("label", "At most this many a second", h("input", { type: "number", name: "rate", min: 0.01, step: "any", placeholder: "No limit" })),
];

/** `scope` is the scan, its cause or letter, and their count, all from one reply. `about` says the same in words. */
export async function begin(verb, scope, about) {
  const size = scope.count;
  const what = count(size, "dead letter");
  const answers = await ask(
    verb === "replay"
      ? { title: `Replay ${what}?`, about, text: "Only the consumer that failed receives a replay, after any later messages of the same key.", fields: size > 1 && replayFields(), action: "Replay" }
      : { title: `Discard ${what}?`, about, text: "This cannot be undone. The history keeps only who did it, and when.", action: "Discard", danger: true },
  );
  const task = answers && { verb, ...scope, trial: size === 1 || "trial" in answers, rate: Number(answers.rate) || null };
  const job = task && (await attempt(api("jobs", task)));
  if (job) {
    awaited = job.id;
    await refresh();
  }
  return Boolean(job);
}

export function followJob() {
  const job = store.live?.job;
  if (job?.running) awaited = job.id;
  else if (job && job.id === awaited) {
    awaited = null;
    list();
  }
}

function wording({ verb, stage, done, total, trial, fault }) {
  const [doing, did] = verb === "replay" ? ["Replaying", "Replayed"] : ["Discarding", "Discarded"];
  const rest = total > done ? `${count(total - done, "letter")} stayed in the list.` : "";
  const tried = trial && `Of ${number(trial.size)} on trial: ${trial.text}.${trial.has_consumer ? "" : " No consumer seems to be running."}`;
  return {
    moving: ["info", doing, `${number(done)} of ${number(total)}`],
    trial: ["info", "Trying a few first", tried],
    done: ["good", `${did} ${count(done, "dead letter")}`, total > done ? `${number(total - done)} had already left the list.` : tried],
    failed: ["bad", "The replay stopped: it failed again", `${tried} ${rest}`, trial?.error],
    undecided: ["warn", "The replay stopped: its trial had no result", `${tried} ${rest}`, trial?.error],
    stopped: [fault ? "bad" : "warn", `Stopped after ${number(done)} of ${number(total)}`, rest, fault],
  }[stage];
}

export function jobNotice() {
  const { job } = store.live;
  if (!job || sessionStorage.getItem("dismissed") === job.id) return null;
  const [tone, title, text, error] = wording(job);
  const dismiss = () => (sessionStorage.setItem("dismissed", job.id), store.redraw());
  return notice(tone, title,
    h("span.grow", text, " ", error && h("code", error)),
    job.running && h("progress", { max: job.total, value: job.done, "aria-label": title }),
    job.running ? button("small", "Stop", () => attempt(api(`jobs/${job.id}/stop`, {})).then(refresh)) : button("small", "Dismiss", dismiss));
}
