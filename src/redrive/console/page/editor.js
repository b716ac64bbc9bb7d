// Edits one letter's body, and replays it.

import { h } from "./dom.js";
import { overtakenNotice, startJob } from "./jobs.js";
import { nameOf } from "./listing.js";
import { ask, toast } from "./parts.js";

// What has been typed for each letter. It outlasts the dialog, since the broker may yet refuse the new body.
const drafts = new Map();

/** Resolves to whether the replay has begun. */
export async function edit(letter, { scope, about }) {
  const { text, encoding, newline } = letter.edit;
  const editor = h("textarea", { rows: 14, spellcheck: "false", "aria-label": "Body" });
  editor.value = drafts.get(nameOf(letter)) ?? text;
  editor.oninput = () => drafts.set(nameOf(letter), editor.value);
  const kept = [encoding !== "utf-8" && "Latin-1 encoding", newline !== "\n" && "line endings"].filter(Boolean);
  const answers = ask({
    title: "Edit and replay",
    about,
    text: `It keeps its ${["key", ...kept].join(", ")} and headers. The original body stays in the history.`,
    fields: [overtakenNotice(letter.overtaken, 1), editor],
    action: "Replay edited",
    submit: () => startJob({ verb: "replay", ...scope, edit: { text: editor.value.replaceAll("\n", newline), encoding } }),
  });
  const dialog = editor.closest("dialog");
  dialog.querySelector("footer button").addEventListener("click", () => drafts.delete(nameOf(letter)));
  dialog.onkeydown = (event) => {
    if (event.key !== "Escape" || !drafts.has(nameOf(letter))) return;
    event.preventDefault();
    toast("The body has been changed. Press Cancel to drop the edit.", "warn");
  };
  return Boolean(await answers);
}
