// A plot over time. Lines are SVG that stretches; the labels are HTML, so they keep their size.

import { h } from "./dom.js";
import { clock } from "./format.js";

const SIZE = 1000;
const TICKS = [0, 0.5, 1];
const LEAST_STEPS = 12;

/** A top for the axis, whose half is a round number of `unit` too. */
function roundUp(value, unit) {
  const half = Math.max(value / unit / 2, 1);
  const magnitude = 10 ** Math.floor(Math.log10(half));
  return 2 * unit * magnitude * [1, 2, 3, 4, 5, 6, 8, 10].find((each) => each * magnitude >= half);
}

/**
 * Each of `series` has `name`, `kind` (its class), `value(point)`, which may be null, and a `shape` of area,
 * line or dots. `cursor` is the time that is pointed at, or null, and `point` moves it.
 */
export function plot({ title, history, series, format, unit, cursor, point }) {
  const { points, step, end } = history;
  const start = Math.min(points[0]?.at ?? end, end - LEAST_STEPS * step);
  const most = Math.max(0, ...series.flatMap(({ value }) => points.map(value)));
  const top = roundUp(most, unit(most));
  const x = (at) => ((SIZE * (at - start)) / (end - start)).toFixed(1);
  const y = (value) => (SIZE * (1 - value / top)).toFixed(1);

  function draw({ kind, shape, value }) {
    const known = points.filter((each) => value(each) !== null);
    if (!known.length) return null;
    if (shape === "dots")
      return h("path.dots", {
        class: kind,
        d: known.map((each) => `M${x(each.at)} ${y(value(each))}h0`).join(""),
      });
    const steps = known.map((each) => `H${x(each.at)}V${y(value(each))}`).join("");
    const line = `M${x(known[0].at)} ${y(value(known[0]))}${steps}H${SIZE}`;
    return [
      shape === "area" && h("path.area", { class: kind, d: `${line}V${SIZE}H${x(known[0].at)}z` }),
      h("path.line", { class: kind, d: line }),
    ];
  }

  const pointed =
    cursor === null
      ? -1
      : Math.max(
          0,
          points.findLastIndex((each) => each.at <= cursor),
        );
  const reading = ({ value }) => {
    const shown = points[pointed] ?? points.findLast((each) => value(each) !== null);
    return shown && value(shown) !== null ? format(value(shown)) : "–";
  };
  function onkeydown(event) {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (move) point(points[pointed < 0 ? points.length - 1 : pointed + move]?.at ?? cursor);
  }
  function onpointermove(event) {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    point(start + ((end - start) * (event.clientX - left)) / width);
  }
  const release = () => point(null);
  const summary = `${title}, from ${clock(start)} to ${clock(end)}. The most is ${format(most)}. Arrow keys move through time.`;

  return h(
    "figure.plot",
    { "aria-label": title },
    h(
      "figcaption",
      h("h3", title),
      points[pointed] && h("span.muted.small", `at ${clock(points[pointed].at, true)}`),
    ),
    h(
      "ul.legend",
      series.map((each) =>
        h("li", h("i", { class: each.kind }), `${each.name} `, h("strong", reading(each))),
      ),
    ),
    h(
      "div.y-axis",
      TICKS.map((tick) => h("span", format(tick * top))),
    ),
    h(
      "svg",
      {
        viewBox: `0 0 ${SIZE} ${SIZE}`,
        preserveAspectRatio: "none",
        role: "img",
        "aria-label": summary,
        tabindex: 0,
        onkeydown,
        onpointermove,
        onpointerleave: release,
        onblur: release,
      },
      h("path.grid", { d: TICKS.map((tick) => `M0 ${tick * SIZE}H${SIZE}`).join("") }),
      series.map(draw),
      points[pointed] && h("path.cursor", { d: `M${x(points[pointed].at)} 0V${SIZE}` }),
    ),
    h(
      "div.x-axis",
      TICKS.map((tick) => h("span", clock(start + tick * (end - start), end - start < 600))),
    ),
  );
}
