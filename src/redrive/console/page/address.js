// The page's address holds the view, the search and the open letter, so that it can be reloaded, shared and gone back to.

import { store } from "./store.js";

/** `#letters?text=chf&page=2` gives `{view: "#letters", text: "chf", page: 2}`. */
export function address() {
  const [view] = location.hash.split("?", 1);
  const fields = Object.fromEntries(new URLSearchParams(location.hash.slice(view.length)));
  return { ...fields, view, page: /^\d{1,9}$/.test(fields.page) ? Number(fields.page) : 0 };
}

/** Changes some fields of the address. An empty one is left out. With `replace`, Back skips the present address. */
export function go(changes, { view, replace = false } = {}) {
  const { view: present, ...fields } = address();
  const query = String(new URLSearchParams(Object.entries({ ...(view ? {} : fields), ...changes }).filter(([, value]) => value)));
  const hash = (view ?? present) + (query && `?${query}`);
  if (hash !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", hash);
  store.redraw();
}
