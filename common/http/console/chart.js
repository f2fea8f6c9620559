// A line chart of the last minutes.

import { h, svg } from "./dom.js";
import { NONE, time } from "./format.js";
import { card } from "./parts.js";

/** @typedef {{ name: string, points: [number, number][] }} Series Each point is a second and a value. */

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [380, 150, 52, 8, 128];
const TONES = ["first", "second"];
/** A longer silence breaks the line. */
const GAP_SECONDS = 3;

/** @param {number} value */
function roundUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return magnitude * ([1, 2, 4, 6].find((step) => step * magnitude >= value) ?? 10);
}

/** @param {[number, number][]} points */
function runs(points) {
  /** @type {[number, number][][]} */
  const all = [];
  points.forEach((point, at) => {
    if (at === 0 || point[0] - points[at - 1][0] > GAP_SECONDS) all.push([]);
    all[all.length - 1].push(point);
  });
  return all;
}

/**
 * @param {string} title
 * @param {Series[]} series
 * @param {[number, number]} seconds the first and the last
 * @param {(value: number) => string} show
 * @param {number} leastTop
 */
export function chart(title, series, [first, last], show, leastTop) {
  const top = roundUp(Math.max(leastTop, ...series.flatMap((it) => it.points.map(([, value]) => value))));
  const x = (/** @type {number} */ second) =>
    (LEFT + ((second - first) / (last - first)) * (WIDTH - LEFT - 2)).toFixed(1);
  const y = (/** @type {number} */ value) => BOTTOM - (value / top) * (BOTTOM - TOP);
  const grid = [0, top / 2, top].flatMap((value) => [
    svg("line", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, show(value)),
  ]);
  const clock = [first, last].map((second, at) =>
    svg(
      "text",
      { x: x(second), y: HEIGHT - 5, "text-anchor": at ? "end" : "start" },
      time(second * 1000).slice(11, 19),
    ),
  );
  const lines = series.flatMap(({ points }, at) =>
    runs(points).flatMap((run) => {
      const line = `M${run.map(([second, value]) => `${x(second)},${y(value).toFixed(1)}`).join("L")}h0`;
      return [
        svg("path", { class: `area ${TONES[at]}`, d: `${line}V${BOTTOM}H${x(run[0][0])}Z` }),
        svg("path", { class: `trace ${TONES[at]}`, d: line }),
      ];
    }),
  );
  const legend = series.map(({ name, points }, at) => {
    const latest = points.findLast(([second]) => last - second <= GAP_SECONDS);
    return h("strong", TONES[at], `${name} ${latest ? show(latest[1]) : NONE}`);
  });
  const drawing = svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title },
    grid,
    clock,
    lines,
  );
  return card(title, drawing, ...legend);
}
