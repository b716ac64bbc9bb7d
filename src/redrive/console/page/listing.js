// Keeps a listing of the dead letters. It changes only when asked to, so rows never move under a pointer.

import { address, go } from "./address.js";
import { PAGE } from "./parts.js";
import { api, store } from "./store.js";

const FIELDS = ["text", "key", "consumer", "kind", "within"];
const RETRY_AFTER = 5000;

export const letters = {
  search: Object.fromEntries(FIELDS.map((name) => [name, ""])),
  cause: "",
  page: 0,
  listing: null,
  fault: null,
  busy: false,
  // The rows that are ticked, by `nameOf`.
  ticked: new Map(),
  /** The counts of all the letters, whatever the search, or null while they are not known. */
  get everything() {
    return store.live?.broker_fault ? null : store.live?.letters;
  },
};
let scan = null;
let turn = 0;
// The search in the address. `letters.search` runs ahead of it while someone types.
let search = {};
let listedAt = 0;
let missingDueAt = 0;

export const nameOf = ({ consumer, id }) => JSON.stringify([consumer, id]);
export const filtered = () => Object.values(search).some(Boolean);

/** Whether letters have come or gone since the listing was made. */
export function hasChanged() {
  const { listing, everything } = letters;
  return Boolean(listing?.done && everything?.done && everything.at > listing.at && everything.version !== listing.version);
}

/** Lists what the address asks for. */
export function followSearch(entering) {
  const wanted = address();
  const isNew = entering || FIELDS.some((name) => search[name] !== (wanted[name] ?? ""));
  search = Object.fromEntries(FIELDS.map((name) => [name, wanted[name] ?? ""]));
  const [cause, { page }] = [wanted.cause ?? "", wanted];
  const moved = cause !== letters.cause || page !== letters.page;
  if (cause !== letters.cause) letters.ticked.clear();
  Object.assign(letters, { cause, page }, isNew && { search: { ...search } });
  if (isNew) list({ fresh: entering });
  else if (moved) show();
}

/** Makes a new listing. Unless it is `fresh`, the server may use the letters that it has just read. */
export async function list({ fresh = true } = {}) {
  const { text, key, consumer, kind, within } = search;
  const [mine, replaces] = [++turn, scan];
  [scan, listedAt, letters.busy] = [null, Date.now(), true];
  letters.ticked.clear();
  store.redraw();
  try {
    const since = within ? Date.now() / 1000 - within : null;
    const { id } = await api("scans", { text, key, consumer: consumer || null, kind: kind || null, since, replaces, fresh });
    if (mine !== turn) return;
    scan = id;
    await show();
  } catch (error) {
    if (mine === turn) Object.assign(letters, { fault: error.message, busy: false });
    store.redraw();
  }
}

async function show() {
  store.redraw();
  if (!scan) return;
  const [mine, { cause, page }] = [++turn, letters];
  try {
    const listing = await api(`scans/${scan}?${new URLSearchParams({ cause, page })}`);
    if (mine !== turn) return;
    if (listing.done && !listing.fault && address().view === "#letters") {
      // The cause or the page in the address may have been emptied.
      if (cause && !listing.cause) return go({ cause: null, page: 0 }, { replace: true });
      if (page && !listing.lines.length) return go({ page: Math.max(Math.ceil(listing.chosen / PAGE) - 1, 0) }, { replace: true });
    }
    Object.assign(letters, { listing: { ...listing, page }, fault: listing.fault, busy: !listing.done });
    if (!listing.done) setTimeout(() => mine === turn && show(), 300);
  } catch (error) {
    if (mine !== turn) return;
    if (error.status === 410) return list({ fresh: false });
    Object.assign(letters, { fault: error.message, busy: false });
  }
  store.redraw();
}

/** A replayed letter counts as missing until it has run, so that part of the listing is kept fresh. */
export async function pollMissing() {
  const { listing } = letters;
  if (!listing?.missing.keys || letters.busy || Date.now() < missingDueAt) return;
  const began = Date.now();
  missingDueAt = Infinity;
  listing.missing = await api(`scans/${listing.id}/missing`).catch(() => listing.missing);
  missingDueAt = Date.now() + 10 * (Date.now() - began);
  store.redraw();
}

/** A list that is empty, or could not be read, has no rows to move, so it follows the broker unasked. */
export function listIfChanged() {
  const due = letters.fault ? Date.now() - listedAt > RETRY_AFTER : !letters.listing?.total && hasChanged();
  if (due && !letters.busy && !letters.ticked.size && !document.querySelector("dialog[open]")) list({ fresh: false });
}
