// What the app is doing now.

import { chart } from "./chart.js";
import { h } from "./dom.js";
import { letters } from "./listing.js";
import { action, ask, attempt, button, card, notice, pill, prose, table, toast } from "./parts.js";
import { api, refresh, store } from "./store.js";
import { ago, count, duration, moment, number, short, sum } from "./words.js";

const STATES = {
  running: ["good", "Running"],
  probing: ["warn", "Paused by an outage"],
  paused: ["info", "Paused by an operator"],
  stopped: ["idle", "Not running"],
  unknown: ["bad", "Does not answer"],
};
const BREAKERS = { closed: "good", forced_closed: "info", half_open: "warn", open: "bad", forced_open: "bad" };
const RATES = [["succeeded", 0, "good"], ["retries", 1, "warn"], ["dead letters", 2, "bad"]];
const FEW = 3;
const unfolded = new Set();
// The page is up to a second old, so finer times would mislead.
const roughly = (seconds) => duration(Math.ceil(seconds));
let span = 60;
// A row or a button may change under the pointer as an order takes effect, so a second click so soon is no new order.
const DOUBLE_CLICK = 700;
let ordering = false;

async function command(request, question) {
  if (ordering) return;
  const answers = question ? await ask(question) : {};
  if (!answers) return;
  ordering = true;
  store.redraw();
  const settled = new Promise((resolve) => setTimeout(resolve, DOUBLE_CLICK));
  const outcome = await attempt(api("commands", { ...request, ...answers }));
  outcome?.done.forEach((text) => toast(text));
  outcome?.failed.forEach((text) => toast(text, "bad"));
  await settled;
  await refresh();
  ordering = false;
  store.redraw();
}

const orderButton = (kind, text, give, more = {}) => action(kind, text, give, { disabled: ordering, ...more });

const pause = (name) =>
  command({ action: "pause", name }, {
    title: `Pause ${name}?`,
    text: "Running handlers finish and no more start, in every process. The pause lasts through restarts, until someone resumes it.",
    fields: h("label", "Reason", h("input", { name: "reason", maxlength: 200, placeholder: "For the log and for others", autocomplete: "off" })),
    action: "Pause",
  });

const deadLetter = (name, held) =>
  command({ action: "dead_letter_now", name, id: held.id }, {
    title: `Dead-letter ${held.message}?`,
    about: [["Consumer", name], ["Error", `${held.error_type} ${held.error_message}`]],
    text: "Its key goes on without it, and nothing is parked. A replay will run after newer messages of its key.",
    action: "Dead-letter",
    danger: true,
  });

const eventCommand = (action, { outbox, id, created }) => ({ action, name: outbox, id, created });

const discardEvent = (event) =>
  command(eventCommand("outbox_discard", event), {
    title: `Discard event ${event.id}?`,
    about: [["Outbox", event.outbox], ["Destination", event.destination], ["Added", moment(event.created)], ["Error", event.error]],
    text: "It is deleted and never sent. Later events of its key go ahead.",
    action: "Discard",
    danger: true,
  });

function tiles({ consumers, processes: listed }) {
  const processes = listed.filter((found) => found.answering);
  const rates = Object.values(store.history.at(-1)?.points ?? {}).flatMap((point) => point[0] ?? []);
  const lags = consumers.flatMap((view) => view.lag ?? []);
  const oldest = Math.max(0, ...lags.map((lag) => lag.oldest_age ?? 0));
  const total = (read) => sum(consumers.map(read));
  const tile = (tag, label, value, note, more = {}) => h(`${tag}.tile`, more, h("span", label), h("b", value), h("small", note));
  const everything = store.live.known ? letters.everything : null;
  // With no process to ask, the listing of the dead letters says what is parked.
  const parked = processes.length
    ? { keys: total((view) => view.parked.keys), messages: total((view) => view.parked.messages), age: Math.max(...consumers.map((view) => view.parked.oldest_age)) }
    : everything?.parked && { ...everything.parked, age: Date.now() / 1000 - everything.parked.since };
  return h(
    "div.tiles",
    tile("div", "Succeeded a second", processes.length && rates.length ? short(sum(rates)) : "–", processes.length ? `${number(total((view) => view.settled.succeeded))} since start` : ""),
    tile("div", "Lag", lags.length ? number(sum(lags.map((lag) => lag.count))) : "–", oldest ? `oldest ${duration(oldest)}` : "messages not settled"),
    tile("div", "Held", processes.length ? number(total((view) => view.held_count)) : "–", processes.length ? count(total((view) => view.blocked_keys), "blocked key") : ""),
    tile("a", "Parked", number(parked?.messages), parked?.keys ? `${count(parked.keys, "key")}, oldest ${roughly(parked.age)} →` : "behind dead letters", { href: "#letters" }),
    tile("a", "Dead letters", number(everything?.total), everything?.total ? `${count(everything.causes, "cause")} →` : "", { href: "#letters" }),
  );
}

function heldTable(view) {
  const open = unfolded.has(view.name);
  const shown = open ? view.held : view.held.slice(0, FEW);
  const rows = shown.map((held) => [
    held.id,
    h("code", held.message),
    h("span.clip", { title: held.error_message }, h("b", held.error_type), " ", held.error_message),
    number(held.tries),
    roughly(held.held_for),
    held.next_try_in == null ? "moving" : held.next_try_in ? `in ${roughly(held.next_try_in)}` : "due",
    number(held.queued_behind),
    h("span.actions",
      orderButton("small", "Retry now", () => command({ action: "retry_now", name: view.name, id: held.id })),
      orderButton("small", "Dead-letter", () => deadLetter(view.name, held))),
  ]);
  const toggle = () => (open ? unfolded.delete(view.name) : unfolded.add(view.name), store.redraw());
  return [
    table(["Held message", "Error", "#Tries", "#Held for", "#Next try", "#Behind it", "#"], rows),
    view.held_count > FEW &&
      h("footer", h("span.dim", `The oldest ${shown.length} of ${number(view.held_count)}`), button("link", open ? "Show fewer" : "Show more", toggle)),
  ];
}

const parkedLine = ({ keys, messages, oldest_age, returning }) =>
  h("footer.dim", { "data-key": "parked" },
    keys > 0 && h("a.parked", { href: "#letters" }, `${count(keys, "key")} parked behind dead letters for up to ${roughly(oldest_age)}, with ${count(messages, "message")} waiting →`),
    returning > 0 && h("span", `${count(returning, "parked message")} will come back unaided`));

function consumerCard(view) {
  const braking = view.state === "probing" && view.braking;
  const [tone, words] = !store.live.known ? ["idle", "Unknown"] : braking ? ["bad", "Brake on"] : STATES[view.state];
  const about = store.app.consumers.find((found) => found.name === view.name);
  const partly = view.processes_in_state < view.processes ? ` in ${view.processes_in_state} of ${view.processes} processes` : "";
  const probe = view.next_probe_in ? `Next probe in ${roughly(view.next_probe_in)}.` : "Probing now.";
  const slots = about ? about.concurrency * view.processes : 0;
  const used = view.lag?.retention_used;
  const canPause = store.live.known && (view.state !== "paused" || Boolean(partly));
  return h(
    "section.card",
    { "data-key": view.name, "aria-label": view.name },
    h("header",
      h("h2", view.name),
      pill(tone, words + partly),
      h("span.dim.grow", about?.handler, about && view.processes > 0 && ` · ${number(view.in_flight)} of ${number(view.concurrency)} slots busy`),
      canPause && orderButton("plain", "Pause", () => pause(view.name), { "data-key": "switch" }),
      view.state === "paused" && orderButton("primary", "Resume", () => command({ action: "resume", name: view.name }), { "data-key": "switch" })),
    braking && notice("bad", view.reason, h("span", `So many messages failed in a row that the brake came on. For ${roughly(view.paused_for)}. ${probe} Nothing is dead-lettered, and any success releases it. If a release is the cause, roll it back.`)),
    view.state === "probing" && !braking && notice("warn", view.reason, h("span", `For ${roughly(view.paused_for)}. ${probe} It resumes by itself. ${about?.outage ?? ""}`)),
    view.state === "paused" && notice("info", view.reason, h("span", `For ${roughly(view.paused_for)}. It lasts through restarts, until someone resumes it.`)),
    view.processes > 0 && view.concurrency < slots && notice("warn", "Concurrency is lowered", h("span", `It runs ${number(view.concurrency)} of its ${number(slots)} tries at once, because with more they time out. The limit rises again by itself.`)),
    view.processes > 0 && view.guards_down > 0 && notice("warn", `${count(view.guards_down, "guard is", "guards are")} down`, h("span", "The messages that need one are held, and the others run. Processes, below, names them.")),
    used > 0.5 && notice("bad", "Near retention", h("span", `An unsettled message has used ${Math.round(used * 100)}% of the time that the broker keeps it.`)),
    h("div.charts", { "data-key": "charts" }, chart("Each second", view.name, RATES, span), chart("Lag", view.name, [["messages", 3, "info"]], span)),
    (view.parked.keys > 0 || view.parked.returning > 0) && parkedLine(view.parked),
    view.held.length > 0 && heldTable(view),
  );
}

function guardsCard(guards) {
  const rows = guards.map(({ name, breaker, counts, running }) => [
    name,
    h("b", name),
    breaker ? pill(BREAKERS[breaker], breaker.replace("_", " ")) : h("span.dim", "none"),
    ...[running, counts.success, sum([counts.error, counts.timeout]), sum([counts.rejected, counts.circuit_open]), counts.fallback].map((value) => number(value ?? 0)),
  ]);
  return card("Guards", table(["Guard", "Breaker", "#Running", "#Succeeded", "#Failed", "#Refused", "#Fallbacks"], rows));
}

function outboxCard({ outboxes, events: stuck }) {
  const figures = (box) =>
    [number(box.depth), box.depth ? duration(box.oldest_age) : "–", number(box.deferred), box.set_aside ? pill("bad", number(box.set_aside)) : "0"];
  const boxes = outboxes.map((box) => [box.name, h("b", box.name), ...(box.reachable ? figures(box) : Array(4).fill("–"))]);
  const events = stuck.map((event) => [
    `${event.outbox} ${event.id} ${event.created}`,
    h("code", `${event.id} → ${event.destination}`),
    event.state.replace("_", " "),
    h("span.clip", { title: event.error }, event.error),
    ago(event.created),
    h("span.actions",
      orderButton("small", "Retry", () => command(eventCommand("outbox_retry", event))),
      orderButton("small", "Discard", () => discardEvent(event))),
  ]);
  return card("Outboxes",
    outboxes.filter((box) => !box.reachable && store.live.processes.some((found) => found.answering)).map((box) =>
      notice("bad", `The database of ${box.name} does not answer`, h("span", "Its figures are unknown. Any events below are the last that were seen."))),
    table(["Outbox", "#Unsent", "#Oldest", "#Deferred", "#Set aside"], boxes),
    events.length > 0 && table(["Event", "State", "Error", "#Added", "#"], events));
}

function healthOf(found) {
  if (!found.answering) return store.live.known ? pill("bad", "Does not answer") : pill("idle", "unknown");
  if (found.not_live.length) return pill("bad", "needs restarting");
  if (found.phase !== "running") return pill("warn", found.phase);
  if (found.why_deaf) return pill("warn", "obeys no orders");
  return found.not_ready.length ? pill("warn", "not ready") : pill("good", "ready");
}

function processCard(processes) {
  const rows = processes.map((found) => {
    const troubles = found.answering ? [...new Set([...found.not_ready, ...found.problems, found.why_deaf ?? []].flat())] : [];
    return [
      found.run, h("code", `${found.host}:${found.pid}`), found.release || h("span.dim", `redrive ${found.redrive}`), healthOf(found),
      roughly(found.uptime), `${roughly(found.last_heartbeat || 1)} ago`,
      h("div.wraps.dim", troubles.map((text) => h("div", prose(text)))),
    ];
  });
  return card("Processes", table(["Process", "Release", "Health", "#Up for", "#Last heartbeat", ""], rows));
}

export function overview() {
  const { live } = store;
  const silent = live.known ? live.processes.filter((found) => !found.answering) : [];
  const spans = [60, 300, 900, 3600].map((seconds) =>
    button("choice", duration(seconds), () => ((span = seconds), store.redraw()), { "aria-pressed": String(span === seconds) }));
  return [
    live.advice && notice("info", "No live state", h("span", prose(live.advice), " Dead letters, lag and policies work without it.")),
    silent.length > 0 && notice("warn", `${count(silent.length, "process does", "processes do")} not answer`,
      h("span", "A process falls silent when it dies, freezes, loses the broker or blocks its event loop. The figures leave it out.")),
    h("div", { "data-key": "tiles" }, tiles(live)),
    h("div.heading", { "data-key": "heading" }, h("h1", "Consumers"), h("div.choices", { role: "group", "aria-label": "Time shown" }, spans)),
    live.consumers.map(consumerCard),
    live.guards.length > 0 && guardsCard(live.guards),
    live.outboxes.length > 0 && outboxCard(live),
    live.processes.length > 0 && processCard(live.processes),
  ];
}
