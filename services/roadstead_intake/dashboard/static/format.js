// Numbers, amounts and times as people read them.

const SCALES = { n: 1e-9, u: 1e-6, m: 1e-3, k: 1e3 };
for (const [index, letter] of [..."KMGTPE"].entries()) {
  SCALES[letter] = 1000 ** (index + 1);
  SCALES[`${letter}i`] = 1024 ** (index + 1);
}

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 1 ? 3 : 1 });
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const isBytes = (resource) => /^(memory|ephemeral-storage|hugepages-.*)$/.test(resource);

/** A Kubernetes quantity in the units of quota: millicores for cpu, whole units for all else. */
export function parseAmount(resource, quantity = 0) {
  const [, digits, suffix] = /^(.*?)([KMGTPE]i|[numkMGTPE])?$/.exec(String(quantity));
  return Number(digits) * (SCALES[suffix] ?? 1) * (resource === "cpu" ? 1000 : 1);
}

export function amount(resource, value) {
  if (resource === "cpu") return number(value / 1000);
  if (!isBytes(resource) || value < 1024) return number(value);
  const power = Math.min(6, Math.floor(Math.log2(value) / 10));
  return `${number(value / 1024 ** power)} ${"KMGTPE"[power - 1]}iB`;
}

export function amounts(values) {
  const each = ([resource, value]) =>
    resource === "memory"
      ? amount(resource, value)
      : `${amount(resource, value)} ${resource.split("/").pop()}`;
  return Object.entries(values).map(each).join(" · ");
}

export function quantities(values = {}) {
  return amounts(
    Object.fromEntries(Object.entries(values).map(([name, text]) => [name, parseAmount(name, text)])),
  );
}

export function duration(seconds) {
  if (seconds < 10) return `${Number(Math.max(0, seconds).toFixed(seconds < 1 ? 2 : 1))}s`;
  const units = [
    ["d", 86400],
    ["h", 3600],
    ["m", 60],
    ["s", 1],
  ];
  const first = units.findIndex(([, size]) => seconds >= size);
  const [[large, size], [small, smallSize] = []] = units.slice(first);
  const rest = small ? Math.floor((seconds % size) / smallSize) : 0;
  return `${Math.floor(seconds / size)}${large}${rest ? ` ${rest}${small}` : ""}`;
}

export const between = (start, end) =>
  Math.floor(((end ? Date.parse(end) : Date.now()) - Date.parse(start)) / 1000);
export const age = (start, end) => duration(between(start, end));
export const moment = (time) =>
  new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
export const clock = (seconds, withSeconds) =>
  new Date(seconds * 1000).toLocaleTimeString([], {
    timeStyle: withSeconds ? "medium" : "short",
    hourCycle: "h23",
  });
export const sentence = (text) =>
  text.charAt(0).toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".");
