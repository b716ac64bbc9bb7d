// The frame around the views, and the beat that keeps them fresh.

import { address, go } from "./address.js";
import { followPanel } from "./detail.js";
import { h, patch } from "./dom.js";
import { historyView, readHistory } from "./history.js";
import { followJob, jobNotice } from "./jobs.js";
import { listen, showKeys } from "./keys.js";
import { lettersView } from "./letters.js";
import { followSearch, letters, listIfChanged, pollMissing } from "./listing.js";
import { overview } from "./overview.js";
import { button, empty, ignoreSecondClicks, notice, pill, prose } from "./parts.js";
import { policies } from "./policies.js";
import { refresh, store, takeToken } from "./store.js";
import { short } from "./words.js";

const VIEWS = new Map([
  ["#overview", ["Overview", overview]],
  ["#letters", ["Dead letters", lettersView, followSearch]],
  ["#policies", ["Policies", policies]],
  ["#history", ["History", historyView, readHistory]],
]);
const current = () => (VIEWS.has(address().view) ? address().view : "#overview");
const page = document.documentElement;
let entered = null;
let followed = null;

function switchTheme() {
  const dark = page.dataset.theme ? page.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (page.dataset.theme = dark ? "light" : "dark"));
}

function bar() {
  const user = store.app?.user;
  const total = letters.everything?.total;
  const tabs = [...VIEWS].map(([href, [title]], place) =>
    h("a", { href, "aria-current": href === current() && "page", "data-hotkey": place + 1 }, title, href === "#letters" && total > 0 && h("span.badge", short(total))));
  return h(
    "header.bar",
    h("div.brand", h("img", { src: "page/icon.svg", alt: "redrive" }), h("b", store.app?.name ?? "redrive")),
    h("nav", tabs),
    store.lost && pill("bad", "Out of date"),
    store.live?.broker_fault && !store.live.known && pill("bad", "No broker"),
    h("code.clip.dim.where", { title: store.app?.broker }, store.app?.broker),
    user && h("span.clip.dim.user", user.name, user.read_only && [" ", pill("idle", "read-only")]),
    button("quiet", "Theme", switchTheme, { "data-hotkey": "t" }),
    button("quiet", "Keys", showKeys, { "data-hotkey": "?" }),
  );
}

function body() {
  if (store.locked) return empty("This page does not know who you are", store.locked);
  return [
    store.lost && notice("bad", "This page is out of date", h("span", prose(store.lost))),
    store.live?.broker_fault && notice("bad", "Trouble with the broker", h("span", prose(store.live.broker_fault))),
    store.live && [jobNotice(), VIEWS.get(current())[1]()],
  ];
}

function draw() {
  document.title = `${VIEWS.get(current())[0]} · ${store.app?.name ?? "redrive"}`;
  patch(document.getElementById("root"), [bar(), h("main", { "data-key": current() }, body())]);
  if (store.live && followed !== location.hash) followAddress();
}

function followAddress() {
  const entering = entered !== current();
  [entered, followed] = [current(), location.hash];
  if (entering) scrollTo(0, 0);
  VIEWS.get(entered)[2]?.(entering);
  followPanel();
}

async function beat() {
  if (!document.hidden || !store.live) {
    await refresh();
    followJob();
    if (current() === "#letters") (listIfChanged(), pollMissing());
  }
  setTimeout(beat, store.live?.job?.running ? 400 : 1000);
}

store.redraw = draw;
if (localStorage.getItem("theme")) page.dataset.theme = localStorage.getItem("theme");
addEventListener("hashchange", () => (takeToken() ? location.reload() : draw()));
listen(() => {
  if (current() !== "#letters") go({}, { view: "#letters" });
  document.getElementById("search")?.select();
});
ignoreSecondClicks();
takeToken();
draw();
beat();
