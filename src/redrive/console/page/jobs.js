// Starts a replay, a discard or a release, and shows how it goes.

import { h } from "./dom.js";
import { list } from "./listing.js";
import { action, ask, attempt, button, notice, prose } from "./parts.js";
import { api, refresh, store } from "./store.js";
import { count, number } from "./words.js";

const RELEASE = ["Releasing", "Released", "key"];
const VERBS = { replay: ["Replaying", "Replayed", "dead letter"], discard: ["Discarding", "Discarded", "dead letter"], release: RELEASE, release_missing: RELEASE };
let awaited = null;

const replayFields = () => [
  h("label.check", h("input", { type: "checkbox", name: "trial", checked: true }), "Try 10 first, and one of each further cause. Stop if one fails again"),
  h("label", "At most this many a second", h("input", { type: "number", name: "rate", min: 0.01, step: "any", placeholder: "No limit" })),
];

const OUT_OF_ORDER = "will run after newer messages of its key";

/** Warns of the `overtaken` letters among the `size` that are about to be replayed. It is null if that is not known. */
export const overtakenNotice = (overtaken, size) =>
  overtaken === null
    ? notice("warn", "What is parked is not known", h("span", `The parked keys have not been read. If a key has gone on without its letter, a replay ${OUT_OF_ORDER}.`))
    : overtaken > 0 && notice("warn", size === 1 ? "This letter is overtaken" : `${count(overtaken, "letter is", "letters are")} overtaken`, h("span", `A replay ${OUT_OF_ORDER}.`));

function question(verb, size, { parked, overtaken }) {
  const [letters, keys] = [count(size, "dead letter"), count(size, "key")];
  const follow = parked > 0 ? ` ${count(parked, "parked message")} will then run, in order.` : "";
  return {
    replay: { title: `Replay ${letters}?`, text: `Only the consumer that failed receives a replay.${follow}`, fields: [overtakenNotice(overtaken, size), size > 1 && replayFields()], action: "Replay" },
    discard: { title: `Discard ${letters}?`, text: `This cannot be undone. The history does not keep what the letters held.${follow}`, action: "Discard", danger: true },
    release: { title: `Release ${keys}?`, text: `This cannot be undone. Each letter stays, and a later replay ${OUT_OF_ORDER}.${follow}`, action: "Release", danger: true },
    release_missing: { title: `Release ${keys}?`, text: `This cannot be undone. A replay that is still on the way ${OUT_OF_ORDER}.${follow}`, action: "Release", danger: true },
  }[verb];
}

export async function startJob(task) {
  awaited = (await api("jobs", task)).id;
  scrollTo(0, 0);
  refresh();
}

/**
 * `scope` is a listing and its cause, or some letters, with their count, all from one reply. `about` says the same in words.
 * `keys` counts the messages that are `parked` behind those letters, and the letters that are `overtaken`.
 */
export async function begin(verb, { scope, about, keys }) {
  const submit = (answers) => startJob({ verb, ...scope, trial: scope.count === 1 || "trial" in answers, rate: Number(answers.rate) || null });
  return Boolean(await ask({ ...question(verb, scope.count, keys), about, submit }));
}

/** Only this page's own job refreshes its list. Someone else's must not move the rows that are being read here. */
export function followJob() {
  const job = store.live?.job;
  if (job && !job.running && job.id === awaited) {
    awaited = null;
    list();
  }
}

function ending({ verb, done, total, trial, not_running }, tried) {
  const [, did, noun] = VERBS[verb];
  const gone = total > done ? ` ${number(total - done)} had already left the list.` : "";
  if (!done) return ["warn", "Nothing was changed", gone];
  if (not_running.length) return ["warn", `Queued ${count(done, noun)}, untried`, `No process of ${not_running.join(", ")} is running. They run when it starts.${gone}`];
  if (verb === "replay" && !trial) return ["info", `Sent ${count(done, noun)}, untried`, `Any that fail again will be listed here.${gone}`];
  return ["good", `${did} ${count(done, noun)}`, tried + gone];
}

/** Why a trial's letters are not being tried, if that is known. */
function obstacle({ consumer, has_consumer, handled, failed, size }) {
  if (handled + failed >= size) return "";
  if (!has_consumer) return " No consumer seems to be running.";
  const state = store.live.consumers.find(({ name }) => name === consumer)?.state;
  return { paused: ` ${consumer} is paused by an operator.`, probing: ` ${consumer} is paused by an outage.` }[state] ?? "";
}

function wording(job) {
  const { verb, stage, done, total, trial, fault } = job;
  const [doing, , noun] = VERBS[verb];
  const rest = total > done ? `${count(total - done, noun)} stayed as before.` : "";
  const tried = trial ? `Of ${number(trial.size)} on trial: ${trial.text}.${obstacle(trial)}` : "";
  return {
    moving: ["info", doing, done ? `${number(done)} of ${number(total)}` : "Finding them on the broker…"],
    trial: ["info", "Trying a few first", tried, trial?.error],
    done: ending(job, tried),
    failed: ["bad", "The replay failed again", `${tried} ${rest}`, trial?.error],
    undecided: ["warn", "The replay's trial has no result yet", `${tried} ${rest}`, trial?.error],
    stopping: ["warn", "Stopping", `${number(done)} of ${number(total)} are done. The rest are being put back.`],
    stopped: [fault ? "bad" : "warn", `Stopped after ${number(done)} of ${number(total)}`, [rest, " ", fault && prose(fault)]],
  }[stage];
}

export function jobNotice() {
  const { job } = store.live;
  if (!job || sessionStorage.getItem("dismissed") === job.id) return null;
  const [tone, title, text, error] = wording(job);
  const dismiss = () => (sessionStorage.setItem("dismissed", job.id), store.redraw());
  return notice(tone, title,
    h("span.grow", text, " ", error && h("code", error), " ", h("small.dim", `By ${job.by}`)),
    job.running && h("progress", { max: job.total, value: job.done, "aria-label": title }),
    job.running ? action("small", "Stop", () => attempt(api(`jobs/${job.id}/stop`, {})).then(refresh), { disabled: job.stage === "stopping" }) : button("small", "Dismiss", dismiss));
}
