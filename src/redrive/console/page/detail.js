// One dead letter, in a panel over the list.

import { h } from "./dom.js";
import { begin, overtakenNotice } from "./jobs.js";
import { list } from "./listing.js";
import { action, ask, button, facts, notice, openDialog, pill, toast } from "./parts.js";
import { api } from "./store.js";
import { ago, bytes, count, moment, number } from "./words.js";

const when = (iso) => iso && moment(Date.parse(iso) / 1000);
const describe = (letter) => [["Consumer", letter.consumer], ["Key", letter.key], ["Error", letter.error_type || null], ["Id", h("code", letter.id)]];

async function edit(letter, text, fault) {
  const editor = h("textarea", { name: "body", rows: 14, spellcheck: "false", "aria-label": "Body" });
  editor.value = text;
  const answers = await ask({
    title: "Edit and replay",
    about: describe(letter),
    text: "It keeps its key and headers. The original body stays in the history.",
    fields: [overtakenNotice(letter.overtaken, 1), fault && notice("bad", fault), editor],
    action: "Replay edited",
  });
  if (!answers) return false;
  try {
    await api("edits", { consumer: letter.consumer, letter: letter.id, body: editor.value });
  } catch (error) {
    return edit(letter, editor.value, error.message);
  }
  toast("The edited letter is replayed");
  list();
  return true;
}

function parkedBehind({ parked, parked_since, behind }) {
  const shown = parked > behind.length ? `. The first ${number(behind.length)} are shown` : "";
  return [
    h("h3", "Parked behind it", h("small", `${count(parked, "message")}; its key stopped ${ago(Date.parse(parked_since) / 1000)}${shown}`)),
    behind.length > 0 && h("ol.behind", { tabindex: 0, "aria-label": "Parked messages" }, behind.map((body) => h("li", h("code.clip", body ?? "no body")))),
  ];
}

function contents(letter, scan, close) {
  const { body } = letter;
  const act = (verb) => async () => (await begin(verb, { scan, letter: [letter.consumer, letter.id], count: 1 }, describe(letter), letter)) && close();
  const place = [letter.source, letter.partition != null && `[${letter.partition}]`, letter.position != null && `@${letter.position}`];
  return [
    h("div.actions",
      action("primary", "Replay", act("replay"), { "data-hotkey": "r" }),
      body?.editable != null && action("plain", "Edit and replay", async () => (await edit(letter, body.editable)) && close(), { "data-hotkey": "e" }),
      letter.parked_since && action("plain", "Release key", act("release")),
      action("plain", "Discard", act("discard"), { "data-hotkey": "d" })),
    notice(letter.kind === "invalid" ? "warn" : "bad", letter.error_type || "Unknown error", h("span", letter.error_message)),
    overtakenNotice(letter.overtaken, 1),
    facts([
      ["Key", letter.key == null ? "none" : h("code", letter.key)],
      ["Kind", letter.kind === "invalid" ? pill("warn", "invalid") : pill("bad", "failed")],
      ["Consumer", letter.consumer],
      ["Tries", number(letter.attempts)],
      ["Failed", when(letter.failed_at)],
      ["Published", when(letter.published_at)],
      ["Origin", h("code", place.filter(Boolean).join(""))],
      ["Id", h("code", letter.id)],
    ]),
    h("h3", "Body", h("small", body ? `${body.form}, ${bytes(body.size)}${body.cut ? ". Only its start is shown; redrive dlq export has it all" : ""}` : "none")),
    body && h("pre", { tabindex: 0 }, body.shown),
    letter.parked_since && parkedBehind(letter),
    h("h3", "Headers", h("small", letter.more_headers ? `${count(letter.more_headers, "more is", "more are")} not shown` : !letter.headers.length && "none")),
    letter.headers.length > 0 && facts(letter.headers.map(([name, value]) => [name, h("code", value ?? "null")])),
    letter.traceback && [h("h3", "Traceback"), h("pre", { tabindex: 0 }, letter.traceback)],
  ];
}

export async function openLetter({ id, consumer }, scan) {
  const inside = h("div.inside", h("p.dim", "Reading…"));
  const close = () => dialog.close();
  const dialog = openDialog("panel", "Dead letter", h("div", h("header", h("h2.grow", "Dead letter"), button("plain", "Close", close)), inside));
  const parts = await api(`letter?${new URLSearchParams({ id, consumer })}`).then(
    (letter) => contents(letter, scan, close),
    (error) => [notice("bad", error.message)],
  );
  inside.replaceChildren(...parts.flat().filter(Boolean));
}
