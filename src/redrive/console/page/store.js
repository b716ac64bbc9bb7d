// What the page knows, and its way to the server.

export const store = { app: null, live: null, history: [], lost: null, locked: false, redraw() {} };

/** The token comes after "#", which a browser sends to no server. It is then kept for this tab only. */
export function takeToken() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (token) {
    sessionStorage.setItem("token", token);
    history.replaceState(null, "", "#overview");
  }
  return Boolean(token);
}

export async function api(path, body) {
  const headers = { authorization: `Bearer ${sessionStorage.getItem("token")}`, "content-type": "application/json" };
  const sending = body === undefined ? {} : { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(`/api/${path}`, { headers, ...sending }).catch(() => {
    throw new Error("The console's server does not answer. Is `redrive console` still running?");
  });
  store.locked = response.status === 401;
  const answer = await response.json().catch(() => null);
  if (!response.ok) throw Object.assign(new Error(answer?.error ?? response.statusText), { status: response.status });
  return answer;
}

export async function refresh() {
  try {
    store.app ??= await api("app");
    const live = await api(`state?since=${store.history.at(-1)?.at ?? 0}`);
    const latest = store.history.at(-1)?.at ?? 0;
    store.history = [...store.history, ...live.history.filter((sample) => sample.at > latest)].slice(-3600);
    Object.assign(store, { live, lost: null });
  } catch (error) {
    store.lost = error.message;
  }
  store.redraw();
}
