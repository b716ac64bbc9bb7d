// One dead letter, in a panel over the list.

import { address, go } from "./address.js";
import { h } from "./dom.js";
import { edit } from "./editor.js";
import { begin, overtakenNotice } from "./jobs.js";
import { letters } from "./listing.js";
import { action, button, facts, notice, openDialog, pill, prose, trouble } from "./parts.js";
import { api } from "./store.js";
import { ago, bytes, count, moment, number } from "./words.js";

const CLOSED = { letter: null, of: null };
let open = null;

const when = (iso) => iso && moment(Date.parse(iso) / 1000);
const describe = (letter) => [["Consumer", letter.consumer], ["Key", letter.key], ["Error", letter.error_type || null], ["Id", h("code", letter.id)]];

/** The parked messages come from the broker, so the rest of the panel does not wait for them. */
function parkedBehind({ parked, parked_since }, query) {
  const list = h("ol.behind", { tabindex: 0, "aria-label": "Parked messages" }, h("span.dim", "Reading…"));
  const note = h("small", `${count(parked, "message")}; its key stopped ${ago(Date.parse(parked_since) / 1000)}`);
  const show = (bodies) => {
    list.replaceChildren(...bodies.map((body) => h("li", h("code.clip", body ?? "no body"))));
    if (parked > bodies.length) note.append(`. The first ${number(bodies.length)} are shown`);
  };
  if (parked) api(`letter/behind?${query}`).then(show, (error) => list.replaceWith(trouble("They could not be read", error.message)));
  return [h("h3", "Parked behind it", note), parked > 0 && list];
}

function contents(letter, query, close) {
  const { body, edit: { refusal } } = letter;
  const choice = { scope: { letters: [[letter.consumer, letter.id]], count: 1 }, about: describe(letter), keys: letter };
  const act = (verb) => async () => (await begin(verb, choice)) && close();
  const onlyThisKey = () => go({ ...CLOSED, key: letter.key, text: null, cause: null, page: 0 });
  const place = [letter.source, letter.partition != null && `[${letter.partition}]`, letter.position != null && `@${letter.position}`];
  return [
    h("div.actions",
      action("primary", "Replay", act("replay"), { "data-hotkey": "r" }),
      action("plain", "Edit and replay", async () => (await edit(letter, choice)) && close(), { "data-hotkey": "e", disabled: Boolean(refusal) }),
      letter.parked_since && action("plain", "Release key", act("release")),
      action("plain", "Discard", act("discard"), { "data-hotkey": "d" })),
    refusal && h("small.dim", prose(`It cannot be edited here. ${refusal} Use \`redrive dlq replay --body FILE\`.`)),
    notice(letter.kind === "invalid" ? "warn" : "bad", letter.error_type || "Unknown error", h("span", letter.error_message)),
    overtakenNotice(letter.overtaken, 1),
    facts([
      ["Key", letter.key == null ? "none" : [h("code", letter.key), letter.key_is_whole && button("link", "List this key", onlyThisKey)]],
      ["Kind", letter.kind === "invalid" ? pill("warn", "invalid") : pill("bad", "failed")],
      ["Consumer", letter.consumer],
      ["Tries", number(letter.attempts)],
      ["Failed", when(letter.failed_at)],
      ["Published", when(letter.published_at)],
      ["Origin", h("code", place.filter(Boolean).join(""))],
      ["Id", h("code", letter.id)],
    ]),
    h("h3", "Body", h("small", body ? prose(`${body.form}, ${bytes(body.size)}${body.cut ? ". Only its start is shown; `redrive dlq export` has it all" : ""}`) : "none")),
    body && h("pre", { tabindex: 0 }, body.shown),
    letter.parked_since && parkedBehind(letter, query),
    h("h3", "Headers", h("small", letter.more_headers ? `${count(letter.more_headers, "more is", "more are")} not shown` : !letter.headers.length && "none")),
    letter.headers.length > 0 && facts(letter.headers.map(([name, value]) => [name, h("code", value ?? "null")])),
    letter.traceback && [h("h3", "Traceback"), h("pre", { tabindex: 0 }, letter.traceback)],
  ];
}

async function openPanel(id, consumer) {
  const inside = h("div.inside", h("p.dim", "Reading…"));
  const close = () => dialog.close();
  const dialog = openDialog("panel", "Dead letter", h("div", h("header", h("h2.grow", "Dead letter"), button("plain", "Close", close)), inside));
  open = { id, consumer, dialog };
  dialog.addEventListener("close", () => open?.dialog === dialog && go(CLOSED));
  const query = new URLSearchParams({ id, consumer, scan: letters.listing?.id ?? "" });
  const show = (parts) => inside.replaceChildren(...parts.flat().filter(Boolean));
  try {
    let letter = await api(`letter?${query}`);
    show(contents(letter, query, close));
    // The letter does not wait for the parked keys, which can take much longer to read.
    while (letter.parked_is_coming && dialog.open) {
      await new Promise((resolve) => setTimeout(resolve, 500));
      letter = await api(`letter?${query}`);
      if (!letter.parked_is_coming) show(contents(letter, query, close));
    }
  } catch (error) {
    show([trouble("This letter could not be read", error.message)]);
  }
}

/** Opens or closes the panel, as the address says. */
export function followPanel() {
  const { letter, of } = address();
  if (open?.dialog.open && open.id === letter && open.consumer === of) return;
  open?.dialog.close();
  open = null;
  if (letter && of) openPanel(letter, of);
}
