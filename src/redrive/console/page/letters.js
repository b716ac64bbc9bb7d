// The dead letters, grouped by cause.

import { address, go } from "./address.js";
import { h } from "./dom.js";
import { begin } from "./jobs.js";
import { filtered, hasChanged, letters, list, nameOf } from "./listing.js";
import { action, button, empty, notice, pager, pill, prose, table, trouble } from "./parts.js";
import { store } from "./store.js";
import { ago, count, moment, number, sum } from "./words.js";

let typing;

function filter(name, label, options) {
  const onchange = (event) => go({ ...letters.search, [name]: event.target.value, page: 0 });
  const choices = options.map(([value, text]) => h("option", { value, selected: letters.search[name] === value }, text));
  return h("select", { "aria-label": label, onchange }, choices);
}

function searchBox(name, id, label, placeholder) {
  const oninput = (event) => {
    letters.search[name] = event.target.value;
    clearTimeout(typing);
    // Back undoes a whole search, and not one letter of it.
    typing = setTimeout(() => event.target.isConnected && go({ ...letters.search, page: 0 }, { replace: Boolean(address()[name]) }), 250);
  };
  return h("input", { id, type: "search", maxlength: 500, value: letters.search[name], oninput, "aria-label": label, placeholder });
}

function toolbar() {
  const names = store.app.consumers.map(({ name }) => [name, name]);
  return h(
    "div.toolbar",
    { "data-key": "toolbar" },
    searchBox("text", "search", "Search", "Search keys, bodies, headers and errors"),
    searchBox("key", "key", "Exact key", "Exact key"),
    names.length > 1 && filter("consumer", "Consumer", [["", "All consumers"], ...names]),
    filter("kind", "Kind", [["", "Any kind"], ["error", "Failed"], ["invalid", "Invalid"]]),
    filter("within", "Time", [["", "Any time"], ["3600", "Last hour"], ["86400", "Last day"], ["604800", "Last week"]]),
    button(hasChanged() ? "primary" : "plain", hasChanged() ? "Refresh · changed" : "Refresh", () => list(), { id: "refresh" }),
  );
}

function causeList({ causes, more_causes, total }) {
  const row = (id, size, ...words) =>
    h("button.row.cause", { type: "button", "data-key": id, "aria-pressed": String(letters.cause === id), onclick: () => go({ ...letters.search, cause: id, page: 0 }) },
      h("span.words", words), h("b.size", number(size)));
  return h(
    "section.card.rows",
    { "data-key": "causes", "aria-label": "Causes" },
    row("", total, h("b", "All causes")),
    causes.map((cause) =>
      row(cause.id, cause.count,
        h("span.clip", h("b", cause.error_type || "Unknown error"), " ", cause.kind === "invalid" && pill("warn", "invalid")),
        h("span.wording", cause.message),
        h("small.clip", `${cause.consumer} · last ${ago(cause.last)}`),
        cause.parked_keys > 0 && h("small.clip.parked", `${number(cause.parked)} parked behind ${count(cause.parked_keys, "letter")} · oldest ${ago(cause.parked_since)}`))),
    more_causes > 0 && h("footer.dim", `${count(more_causes, "rarer cause")} not shown. Search to find them.`),
  );
}

const consumersFact = (names) => [names.length > 1 ? "Consumers" : "Consumer", names.join(", ")];
const firstFew = (keys, total) => keys.slice(0, 10).join(", ") + (total > 10 ? ", …" : "");

function describe({ cause, causes, more_causes, consumers, filter }) {
  return [
    ["Cause", cause ? [h("b", cause.error_type || "Unknown error"), " ", cause.message] : [h("b", "All causes"), ` (${number(causes.length + more_causes)})`]],
    consumersFact(consumers),
    ["Containing", filter.search],
    ["Exact key", filter.key],
    ["Kind", { error: "Failed", invalid: "Invalid" }[filter.kind]],
    ["Since", filter.since && moment(filter.since)],
  ];
}

/** What the list's buttons act on: the ticked letters, or else the whole listing. */
function choiceOf(listing, verb) {
  const ticked = [...letters.ticked.values()].filter((line) => verb !== "release" || line.parked != null);
  if (!letters.ticked.size) {
    // Only the listing says what is acted on. `letters.cause` runs ahead of it while a reply is on its way.
    const scope = { scan: listing.id, cause: listing.cause?.id, count: verb === "release" ? listing.holding : listing.chosen };
    return { scope, about: describe(listing), keys: listing };
  }
  return {
    scope: { letters: ticked.map(({ consumer, id }) => [consumer, id]), count: ticked.length },
    about: [consumersFact([...new Set(ticked.map(({ consumer }) => consumer))]), ["Ticked", firstFew(ticked.map(({ key }) => key ?? "no key"), ticked.length)]],
    keys: { parked: sum(ticked.map(({ parked }) => parked)), overtaken: ticked.some(({ overtaken }) => overtaken === null) ? null : ticked.filter(({ overtaken }) => overtaken).length },
  };
}

function tickBox(label, lines) {
  const onchange = ({ target }) => {
    lines.forEach((line) => (target.checked ? letters.ticked.set(nameOf(line), line) : letters.ticked.delete(nameOf(line))));
    store.redraw();
  };
  const checked = lines.every((line) => letters.ticked.has(nameOf(line)));
  return !store.app.user.read_only && h("label.tick", h("input", { type: "checkbox", checked, onchange, "aria-label": label }));
}

const lineRow = (line) =>
  h("div.line", { "data-key": nameOf(line) },
    tickBox(`Tick ${line.key ?? line.id}`, [line]),
    h("button.row.letter", { type: "button", onclick: () => go({ letter: line.id, of: line.consumer }) },
      h(line.key == null ? "span.clip.dim" : "b.clip", line.key ?? "no key"),
      h("span.clip", line.error),
      h("small", { title: moment(line.at) }, ago(line.at)),
      h("span.state", line.parked != null ? pill("info", line.parked ? `${number(line.parked)} parked` : "holds its key") : line.overtaken && pill("warn", "overtaken")),
      h("code.clip", line.body ?? "no body")));

function lineList(listing) {
  const { cause, chosen, lines } = listing;
  const outdated = (cause?.id ?? "") !== letters.cause;
  const disabled = store.live.job?.running || (!letters.ticked.size && (outdated || letters.busy || Boolean(letters.fault)));
  const control = (kind, verb, label, more) => {
    const choice = choiceOf(listing, verb);
    return choice.scope.count > 0 && action(kind, label(choice.scope.count), () => begin(verb, choice), { disabled, "data-key": verb, ...more });
  };
  const size = letters.busy ? `Reading… ${number(chosen)} so far` : count(chosen, "letter");
  const times = cause ? ` · first ${ago(cause.first)} · last ${ago(cause.last)}` : "";
  return h(
    "section.card.rows",
    { "aria-label": "Letters" },
    h("header",
      tickBox("Tick this page", lines),
      h("div.grow",
        h("h2.clip", cause ? cause.error_type || "Unknown error" : "All causes"),
        h("small.dim.clip", letters.ticked.size ? `${number(letters.ticked.size)} of ${number(chosen)} ticked` : size + times)),
      h("div.actions",
        control("plain", "release", (keys) => `Release ${count(keys, "key")}`),
        control("plain", "discard", (size) => `Discard ${number(size)}`, { "data-hotkey": "d" }),
        control("primary", "replay", (size) => `Replay ${number(size)}`, { "data-hotkey": "r" }))),
    lines.map(lineRow),
    pager(listing.page, chosen, (page) => go({ page })),
  );
}

function missingCard({ id: scan, missing }) {
  const { keys, parked, consumers, oldest } = missing;
  const about = [consumersFact(consumers), ["Keys", firstFew(oldest.map(({ key }) => key), keys)]];
  const release = () => begin("release_missing", { scope: { scan, count: keys }, about, keys: missing });
  return keys > 0 && h(
    "section.card",
    { "data-key": "missing", "aria-label": "Missing letters" },
    h("header", h("h2.grow", "Missing letters"), action("plain", `Release ${count(keys, "key")}`, release, { disabled: letters.busy || store.live.job?.running })),
    notice("warn", `${count(keys, "key is", "keys are")} parked behind no listed letter`,
      h("span", `${count(parked, "message waits", "messages wait")}. A replay that is on the way frees its key once it has run. If the letter is gone for good, release the key.`)),
    table(["Key", "#Parked", "#Since"], oldest.map((it) => [`${it.consumer} ${it.hold_id}`, h("b", { title: it.consumer }, it.key), number(it.parked), ago(it.since)])),
    keys > oldest.length && h("footer.dim", `The oldest ${oldest.length} of ${number(keys)}`),
  );
}

function nothing() {
  if (letters.fault) return null;
  if (letters.busy || !letters.listing) return empty("Reading the dead letters…");
  if (filtered()) return empty("Nothing matches", "Try fewer words, or widen the filters.");
  return empty(
    "No dead letters",
    "A message comes here when it is invalid or has used up its tries, grouped with others that failed the same way.",
    "Mend the cause, then replay the group. To see that done, run `redrive demo --console`.",
  );
}

export function lettersView() {
  const { listing, fault } = letters;
  return [
    toolbar(),
    fault && trouble("The dead letters could not be read", fault),
    listing?.parked_unknown.length > 0 && notice("warn", "The parked keys could not be read", h("span", prose(listing.parked_unknown.join(" ")))),
    listing?.total ? h("div.split", { "data-key": "split" }, h("div.stack", missingCard(listing), causeList(listing)), lineList(listing)) : [listing && missingCard(listing), nothing()],
  ];
}
