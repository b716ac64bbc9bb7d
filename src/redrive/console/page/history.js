// Who did what, to which letters, and when.

import { address, go } from "./address.js";
import { h } from "./dom.js";
import { card, empty, pager, pill, table, trouble } from "./parts.js";
import { api, store } from "./store.js";
import { moment, number } from "./words.js";

const VERBS = {
  replay: ["good", "replayed"], edit: ["info", "edited and replayed"], discard: ["bad", "discarded"], release: ["warn", "released"],
  pause: ["info", "paused"], resume: ["good", "resumed"], retry_now: ["info", "retried held messages"], dead_letter_now: ["bad", "dead-lettered held messages"],
  rewind: ["warn", "rewound"], rewind_failed: ["bad", "did not finish rewinding"],
  outbox_retry: ["info", "retried an outbox event"], outbox_discard: ["bad", "discarded an outbox event"],
};
let shown = null;
let fault = null;
let turn = 0;

export async function readHistory() {
  const [mine, { page }] = [++turn, address()];
  const reply = await api(`history?page=${page}`).then((found) => [{ ...found, page }, null], (error) => [null, error.message]);
  if (mine === turn) [shown, fault] = reply;
  store.redraw();
}

const which = ({ choice, error, count, original }) =>
  h("div.wraps",
    choice && h("div", choice),
    error && h("small.dim", count > 1 ? `The first: ${error}` : error),
    original != null && h("details", h("summary", "Original body"), h("pre", original)));

export function historyView() {
  if (fault) return trouble("The history could not be read", fault);
  if (!shown) return empty("Reading the history…");
  if (!shown.total) return empty("Nothing has been replayed, discarded or released", "What is done here or with `redrive dlq` is recorded on the broker, with who did it and when.");
  const rows = shown.rows.map((entry) => [
    `${entry.at} ${entry.consumer}`, moment(entry.at), pill(...VERBS[entry.verb]), number(entry.count || null), which(entry), entry.consumer, entry.by,
  ]);
  return card("History", table(["When", "What", "#Letters", "Which", "Consumer", "Who"], rows), pager(shown.page, shown.total, (page) => go({ page })));
}
