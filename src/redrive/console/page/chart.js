// A chart of the latest samples. Pointing at it shows the values of that moment.

import { h } from "./dom.js";
import { store } from "./store.js";
import { duration, short } from "./words.js";

const WIDTH = 1000;
const HEIGHT = 100;
const STATE = 4;
// Samples further apart than this are not joined: nothing is known of the time between.
const GAP = 15;
const FRESH = 3;
let pointed = null;

function ceiling(most) {
  const step = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
  return [1, 2, 3, 4, 6, 8, 10].map((times) => times * step).find((top) => top >= Math.max(most, 2));
}

function stretches(samples, field) {
  const found = [];
  samples.forEach((sample, place) => {
    const before = samples[place - 1];
    if (sample.point[field] == null) return;
    if (before?.point[field] == null || sample.at - before.at > GAP) found.push([]);
    found.at(-1).push(sample);
  });
  return found;
}

/** Each of `series` is a label, the place of its value in a sample, and a tone. */
export function chart(title, consumer, series, span) {
  const end = store.live.now;
  const samples = store.history
    .filter((sample) => sample.at >= end - span && sample.points[consumer])
    .map((sample) => ({ at: sample.at, point: sample.points[consumer] }));
  const top = ceiling(Math.max(0, ...series.flatMap(([, field]) => samples.map((sample) => sample.point[field] ?? 0))));
  const x = (at) => (WIDTH * (1 - (end - at) / span)).toFixed(1);
  const y = (value) => (HEIGHT * (1 - value / top)).toFixed(1);

  const shapes = series.flatMap(([, field, tone], place) => {
    const runs = stretches(samples, field);
    const lines = runs.map((run) => `M${run.map((sample) => `${x(sample.at)} ${y(sample.point[field])}`).join("L")}`);
    const areas = runs.map((run, at) => `${lines[at]}V${HEIGHT}H${x(run[0].at)}Z`);
    return [place === 0 && h(`path.area.${tone}`, { d: areas.join("") }), h(`path.line.${tone}`, { d: lines.join("") })];
  });
  const bands = ["probing", "paused"].map((state) => {
    const boxes = samples.map((sample, place) =>
      place && sample.point[STATE] === state && sample.at - samples[place - 1].at <= GAP ? `M${x(samples[place - 1].at)} 0H${x(sample.at)}V${HEIGHT}H${x(samples[place - 1].at)}Z` : "");
    return h(`path.band.${state}`, { d: boxes.join("") });
  });

  const pointing = pointed?.consumer === consumer && samples.find((sample) => x(sample.at) >= pointed.x);
  // The latest sample stands for now only while it is new.
  const shown = pointing || store.live.known && samples.findLast((sample) => end - sample.at < FRESH);
  const point = (to) => ((pointed = to), store.redraw());
  const plot = h(
    "svg",
    {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title}, over the last ${duration(span)}`,
      onpointermove: (event) => {
        const box = event.currentTarget.getBoundingClientRect();
        point({ consumer, x: (WIDTH * (event.clientX - box.left)) / box.width });
      },
      onpointerleave: () => point(null),
    },
    bands,
    h("path.grid", { d: [0, HEIGHT / 2, HEIGHT].map((level) => `M0 ${level}H${WIDTH}`).join("") }),
    shapes.reverse(),
    pointing && h("path.cursor", { d: `M${x(pointing.at)} 0V${HEIGHT}` }),
  );
  const legend = series.map(([label, field, tone]) => h(`span.key.${tone}`, label, h("b", short(shown ? shown.point[field] : null))));
  return h(
    "figure.chart",
    h("figcaption", h("span.title", title), legend),
    h("div.levels", [top, top / 2, 0].map((level) => h("span", short(level)))),
    plot,
    h("div.times", h("span", `${duration(span)} ago`), h("span", pointing ? new Date(pointing.at * 1000).toLocaleTimeString() : "now")),
  );
}
