// The dead letters, grouped by cause.

import { openLetter } from "./detail.js";
import { h } from "./dom.js";
import { begin } from "./jobs.js";
import { PAGE, arrivals, filtered, letters, list, show } from "./listing.js";
import { action, button, empty, notice, pill, table } from "./parts.js";
import { store } from "./store.js";
import { ago, count, moment, number } from "./words.js";

let typing;

function filter(name, label, options) {
  const onchange = (event) => ((letters.search[name] = event.target.value), list());
  const choices = options.map(([value, text]) => h("option", { value, selected: letters.search[name] === value }, text));
  return h("select", { "aria-label": label, onchange }, choices);
}

function toolbar() {
  const oninput = (event) => {
    letters.search.text = event.target.value;
    clearTimeout(typing);
    typing = setTimeout(list, 250);
  };
  const names = store.app.consumers.map(({ name }) => [name, name]);
  return h(
    "div.toolbar",
    { "data-key": "toolbar" },
    h("input", { id: "search", type: "search", maxlength: 500, value: letters.search.text, oninput, "aria-label": "Search", placeholder: "Search keys, bodies, headers and errors" }),
    names.length > 1 && filter("consumer", "Consumer", [["", "All consumers"], ...names]),
    filter("kind", "Kind", [["", "Any kind"], ["error", "Failed"], ["invalid", "Invalid"]]),
    filter("within", "Time", [["", "Any time"], ["3600", "Last hour"], ["86400", "Last day"], ["604800", "Last week"]]),
    button("plain", arrivals() ? `Refresh · ${number(arrivals())} new` : "Refresh", list),
  );
}

function causeList({ causes, total }) {
  const row = (id, size, ...words) =>
    h("button.row.cause", { type: "button", "data-key": id, "aria-pressed": String(letters.cause === id), onclick: () => show({ cause: id, page: 0 }) },
      h("span.words", words), h("b.size", number(size)));
  return h(
    "section.card.rows",
    { "data-key": "causes", "aria-label": "Causes" },
    row("", total, h("b", "All causes")),
    causes.slice(0, 200).map((cause) =>
      row(cause.id, cause.count,
        h("span.clip", h("b", cause.error_type || "Unknown error"), " ", cause.kind === "invalid" && pill("warn", "invalid")),
        h("span.wording", cause.wording),
        h("small.clip", `${cause.consumer} · last ${ago(cause.last)}`),
        cause.parked_keys > 0 && h("small.clip.parked", `${number(cause.parked)} parked behind ${count(cause.parked_keys, "letter")} · oldest ${ago(cause.parked_since)}`))),
    causes.length > 200 && h("footer.dim", `${count(causes.length - 200, "rarer cause")} not shown. Search to find them.`),
  );
}

function describe({ causes, filter }, cause) {
  const consumers = new Set((cause ? [cause] : causes).map(({ consumer }) => consumer));
  return [
    ["Cause", cause ? [h("b", cause.error_type || "Unknown error"), " ", cause.wording] : [h("b", "All causes"), ` (${number(causes.length)})`]],
    [consumers.size > 1 ? "Consumers" : "Consumer", [...consumers].join(", ")],
    ["Matching", filter.search],
    ["Kind", { error: "Failed", invalid: "Invalid" }[filter.kind]],
    ["Since", filter.since && moment(filter.since)],
  ];
}

function lineList(listing) {
  // Only the listing says what is acted on. `letters.cause` runs ahead of it while a reply is on its way.
  const { id: scan, causes, chosen, holding, lines } = listing;
  const cause = causes.find(({ id }) => id === listing.cause);
  const act = (verb, size = chosen) => () => begin(verb, { scan, cause: listing.cause, count: size }, describe(listing, cause), listing);
  const outdated = (listing.cause ?? "") !== letters.cause;
  const disabled = outdated || letters.busy || Boolean(letters.fault) || store.live.job?.running;
  const first = letters.page * PAGE;
  const turn = (text, by, possible) => button("small", text, () => show({ page: letters.page + by }), { disabled: !possible });
  return h(
    "section.card.rows",
    { "aria-label": "Letters" },
    h("header",
      h("div.grow",
        h("h2.clip", cause ? cause.error_type || "Unknown error" : "All causes"),
        h("small.dim", letters.busy ? `Reading… ${number(chosen)} so far` : count(chosen, "letter"), cause && ` · first ${ago(cause.first)} · last ${ago(cause.last)}`)),
      holding > 0 && action("plain", `Release ${count(holding, "key")}`, act("release", holding), { disabled, "data-key": "release" }),
      action("plain", "Discard", act("discard"), { disabled, "data-hotkey": "d" }),
      action("primary", `Replay ${number(chosen)}`, act("replay"), { disabled, "data-hotkey": "r" })),
    lines.map((line) =>
      h("button.row.letter", { type: "button", "data-key": line.id, onclick: () => openLetter(line, scan) },
        h(line.key == null ? "span.clip.dim" : "b.clip", line.key ?? "no key"),
        h("span.clip", line.error),
        h("small", { title: moment(line.at) }, ago(line.at)),
        h("span.state", line.parked != null ? pill("info", `${number(line.parked)} parked`) : line.overtaken && pill("warn", "overtaken")),
        h("code.clip", line.body ?? "no body"))),
    chosen > PAGE &&
      h("footer", h("span.dim.grow", `${number(first + 1)}–${number(first + lines.length)} of ${number(chosen)}`), turn("Newer", -1, first > 0), turn("Older", 1, first + PAGE < chosen)),
  );
}

function missingCard({ id: scan, missing }) {
  const { keys, parked, consumers, oldest } = missing;
  const about = [[consumers.length > 1 ? "Consumers" : "Consumer", consumers.join(", ")], ["Keys", oldest.map(({ key }) => key).join(", ") + (keys > oldest.length ? ", …" : "")]];
  const release = () => begin("release_missing", { scan, count: keys }, about, missing);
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
    fault && notice("bad", "The dead letters could not be read", h("span", fault)),
    listing?.parked_unknown.length > 0 && notice("warn", "The parked keys could not be read", h("span", listing.parked_unknown.join(" "))),
    listing?.total ? h("div.split", { "data-key": "split" }, h("div.stack", missingCard(listing), causeList(listing)), lineList(listing)) : [listing && missingCard(listing), nothing()],
  ];
}
