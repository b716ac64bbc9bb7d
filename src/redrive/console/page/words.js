// Numbers and times, as people read them.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const number = (value) => (value == null ? "–" : Math.round(value).toLocaleString("en"));
export const short = (value) => (value == null ? "–" : compact.format(value < 10 ? +value.toFixed(1) : Math.round(value)));
export const count = (value, noun, plural = `${noun}s`) => `${number(value)} ${value === 1 ? noun : plural}`;
export const sum = (values) => values.reduce((total, value) => total + (value ?? 0), 0);
export const bytes = (size) => (size < 1000 ? count(size, "byte") : size < 1e6 ? `${short(size / 1e3)} kB` : `${short(size / 1e6)} MB`);
export const moment = (epoch) => (epoch == null ? "at an unknown time" : new Date(epoch * 1000).toLocaleString());

export function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.5) return `${+seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  const whole = Math.round(seconds);
  const parts = [[whole / 86400, "d"], [(whole / 3600) % 24, "h"], [(whole / 60) % 60, "min"], [whole % 60, "s"]];
  const first = parts.findIndex(([value]) => value >= 1);
  return parts.slice(first, first + 2).filter(([value]) => value >= 1).map(([value, unit]) => `${Math.floor(value)} ${unit}`).join(" ");
}

export function ago(epoch) {
  if (epoch == null) return "unknown";
  const age = Date.now() / 1000 - epoch;
  return age < -60 ? moment(epoch) : age < 5 ? "just now" : `${duration(Math.round(age)).split(" ", 2).join(" ")} ago`;
}
