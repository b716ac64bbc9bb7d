// What the page knows, and its way to the server.

const OVERDUE = 3000;

export const store = { app: null, live: null, history: [], lost: null, locked: null, redraw() {} };

/** The token comes after "#", which a browser sends to no server. It is kept for other tabs, and is void once the console ends. */
export function takeToken() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (token) {
    localStorage.setItem("token", token);
    history.replaceState(null, "", "#overview");
  }
  return Boolean(token);
}

export async function api(path, body) {
  // Behind a proxy there is no token, and the Authorization header may be the proxy's.
  const token = localStorage.getItem("token");
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  const sending = body === undefined ? {} : { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, { headers, ...sending }).catch(() => {
    throw new Error("The console's server does not answer. Is `redrive console` still running?");
  });
  const answer = await response.json().catch(() => null);
  store.locked = response.status === 401 && (answer?.error ?? "Reload the page to sign in again.");
  if (!response.ok) throw Object.assign(new Error(answer?.error ?? `The reply was HTTP ${response.status}.`), { status: response.status });
  return answer;
}

/** Without the server nothing is known of the app, so the last figures must not pass for the present ones. */
function lose(reason) {
  store.lost = reason;
  const { live } = store;
  store.live = live && {
    ...live,
    known: false,
    advice: null,
    broker_fault: null,
    processes: live.processes.map((found) => ({ ...found, answering: false })),
    consumers: live.consumers.map((view) => ({ ...view, state: "unknown", processes: 0, lag: null, held: [], parked: {} })),
    guards: [],
    outboxes: live.outboxes.map((box) => ({ ...box, reachable: false })),
  };
  store.redraw();
}

export async function refresh() {
  // A suspended server accepts the request and never answers.
  const overdue = setTimeout(lose, OVERDUE, "The console's server has stopped answering.");
  try {
    store.app ??= await api("app");
    const live = await api(`state?since=${store.history.at(-1)?.at ?? 0}`);
    const latest = store.history.at(-1)?.at ?? 0;
    store.history = [...store.history, ...live.history.filter((sample) => sample.at > latest)].slice(-3600);
    Object.assign(store, { live, lost: null });
  } catch (error) {
    lose(error.message);
  }
  clearTimeout(overdue);
  store.redraw();
}
