// Starts a replay, a discard or a release, and shows how it goes.

import { h } from "./dom.js";
import { list } from "./listing.js";
import { action, ask, attempt, button, notice } from "./parts.js";
import { api, refresh, store } from "./store.js";
import { count, number } from "./words.js";

const RELEASE = ["Releasing", "Released", "key"];
const VERBS = { replay: ["Replaying", "Replayed", "dead letter"], discard: ["Discarding", "Discarded", "dead letter"], release: RELEASE, release_missing: RELEASE };
let awaited = null;

const replayFields = () => [
  h("label.check", h("input", { type: "checkbox", name: "trial", checked: true }), "Send 10 first, and stop if one fails again"),
  h("label", "At most this many a second", h("input", { type: "number", name: "rate", min: 0.01, step: "any", placeholder: "No limit" })),
];

const OUT_OF_ORDER = "will run after newer messages of its key";

/** Warns of the `overtaken` letters among the `size` that are about to be replayed. */
export const overtakenNotice = (overtaken, size) =>
  overtaken > 0 && notice("warn", size === 1 ? "This letter is overtaken" : `${count(overtaken, "letter is", "letters are")} overtaken`, h("span", `A replay ${OUT_OF_ORDER}.`));

function question(verb, size, { parked, overtaken }) {
  const [letters, keys] = [count(size, "dead letter"), count(size, "key")];
  const follow = parked > 0 ? ` ${count(parked, "parked message")} will then run, in order.` : "";
  return {
    replay: { title: `Replay ${letters}?`, text: `Only the consumer that failed receives a replay.${follow}`, fields: [overtakenNotice(overtaken, size), size > 1 && replayFields()], action: "Replay" },
    discard: { title: `Discard ${letters}?`, text: `This cannot be undone. The history keeps only who did it, and when.${follow}`, action: "Discard", danger: true },
    release: { title: `Release ${keys}?`, text: `This cannot be undone. Each letter stays, and a later replay ${OUT_OF_ORDER}.${follow}`, action: "Release", danger: true },
    release_missing: { title: `Release ${keys}?`, text: `This cannot be undone. A replay that is still on the way ${OUT_OF_ORDER}.${follow}`, action: "Release", danger: true },
  }[verb];
}

/**
 * `scope` is the scan, its cause or letter, and their count, all from one reply. `about` says the same in words.
 * `keys` counts the messages that are `parked` behind those letters, and the letters that are `overtaken`.
 */
export async function begin(verb, scope, about, keys) {
  const size = scope.count;
  const answers = await ask({ ...question(verb, size, keys), about });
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
  const [doing, did, noun] = VERBS[verb];
  const rest = total > done ? `${count(total - done, noun)} stayed as before.` : "";
  const tried = trial && `Of ${number(trial.size)} on trial: ${trial.text}.${trial.has_consumer ? "" : " No consumer seems to be running."}`;
  return {
    moving: ["info", doing, `${number(done)} of ${number(total)}`],
    trial: ["info", "Trying a few first", tried],
    done: ["good", `${did} ${count(done, noun)}`, total > done ? `${number(total - done)} had already left the list.` : tried],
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
    job.running ? action("small", "Stop", () => attempt(api(`jobs/${job.id}/stop`, {})).then(refresh)) : button("small", "Dismiss", dismiss));
}
