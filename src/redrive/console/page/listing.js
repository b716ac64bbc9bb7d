// Keeps a listing of the dead letters. It changes only when asked to, so rows never move under a pointer.

import { api, store } from "./store.js";
import { sum } from "./words.js";

export const PAGE = 50;
export const letters = {
  search: { text: "", consumer: "", kind: "", within: "" },
  cause: "",
  page: 0,
  listing: null,
  fault: null,
  busy: false,
  // The counts of the latest listing that had no filter.
  everything: null,
};
let scan = null;
let turn = 0;
let deadWhenListed = 0;
let listedAt = 0;
let missingDueAt = 0;

export const filtered = () => Object.values(letters.search).some(Boolean);
const deadNow = () => sum((store.live?.consumers ?? []).flatMap(({ settled }) => [settled.dead_lettered, settled.invalid]));
export const arrivals = () => Math.max(deadNow() - deadWhenListed, 0);

const totals = ({ total, causes, missing, parked_unknown }) => ({
  total,
  causes: causes.length,
  parked: parked_unknown.length ? {} : {
    keys: sum(causes.map((cause) => cause.parked_keys)) + missing.keys,
    messages: sum(causes.map((cause) => cause.parked)) + missing.parked,
    since: Math.min(...causes.map((cause) => cause.parked_since ?? Infinity), missing.oldest[0]?.since ?? Infinity),
  },
});

export async function list() {
  const { text, consumer, kind, within } = letters.search;
  const mine = ++turn;
  const replaces = scan?.id;
  [scan, deadWhenListed, listedAt] = [null, deadNow(), Date.now()];
  Object.assign(letters, { page: 0, busy: true });
  store.redraw();
  try {
    const since = within ? Date.now() / 1000 - within : null;
    const whole = !filtered();
    const { id } = await api("scans", { text, consumer: consumer || null, kind: kind || null, since, replaces });
    if (mine !== turn) return;
    scan = { id, whole };
    await show({});
  } catch (error) {
    if (mine === turn) Object.assign(letters, { fault: error.message, busy: false });
    store.redraw();
  }
}

export async function show(change) {
  Object.assign(letters, change);
  store.redraw();
  if (!scan) return;
  const mine = ++turn;
  try {
    const listing = await api(`scans/${scan.id}?cause=${letters.cause}&page=${letters.page}`);
    if (mine !== turn) return;
    if (listing.done && letters.cause && !listing.chosen) return await show({ cause: "" });
    Object.assign(letters, { listing, fault: listing.fault, busy: !listing.done });
    if (scan.whole && !listing.fault) letters.everything = totals(listing);
    if (!listing.done) setTimeout(() => mine === turn && show({}), 300);
  } catch (error) {
    if (mine !== turn) return;
    if (error.status === 410) return list();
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
  if (scan?.whole && listing === letters.listing) letters.everything = totals(listing);
  store.redraw();
}

/** For when nobody is reading the list: keeps its count fresh, at a small share of the broker's time. */
export function listIfStale() {
  const rested = Date.now() - listedAt > Math.max(3000, 30_000 * (letters.listing?.took ?? 0));
  if (!listedAt || (rested && !letters.busy && (arrivals() || letters.fault))) list();
}
