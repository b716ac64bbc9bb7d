// Who replayed, discarded or released what, and when.

import { h } from "./dom.js";
import { card, empty, notice, pill, table } from "./parts.js";
import { api, store } from "./store.js";
import { moment, number } from "./words.js";

const VERBS = { replay: ["good", "replayed"], edit: ["info", "edited and replayed"], discard: ["bad", "discarded"], release: ["warn", "released"] };
// Orders to the running processes.
Object.assign(VERBS, {
  pause: ["info", "paused"], resume: ["good", "resumed"], retry_now: ["info", "retried held messages"], dead_letter_now: ["bad", "dead-lettered held messages"],
  outbox_retry: ["info", "retried an outbox event"], outbox_discard: ["bad", "discarded an outbox event"],
});
let entries = null;
let fault = null;

export async function readHistory() {
  [entries, fault] = await api("history").then((found) => [found, null], (error) => [null, error.message]);
  store.redraw();
}

export function historyView() {
  if (fault) return notice("bad", "The history could not be read", h("span", fault));
  if (!entries) return empty("Reading the history…");
  if (!entries.length) return empty("Nothing has been replayed, discarded or released", "What is done here or with `redrive dlq` is recorded on the broker, with who did it and when.");
  const rows = entries.map((entry, place) => [
    place, moment(entry.at), pill(...VERBS[entry.verb]), number(entry.count || null), entry.consumer,
    [entry.by, entry.original != null && h("details", h("summary", "Original body"), h("pre", entry.original))],
  ]);
  return card("Replays, discards and releases", table(["When", "What", "#Letters", "Consumer", "Who"], rows));
}
