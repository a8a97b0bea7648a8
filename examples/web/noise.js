// Filtered noise can pass the graph's quality. Unlike a pulse, it looks the same backwards.

import { centroid, clamp, mean, median, range, sum } from "./numbers.js";

/** Whether these usable windows, each `{samples, rate}`, are noise. More windows tell better. */
export function isNoise(windows, rules) {
  const shapes = windows.map((window) => shapeOf(window, rules));
  const needed = clamp(rules.skew / Math.sqrt(windows.length), rules.skew_range);
  const skew = Math.hypot(...centroid(shapes.map(({ skews }) => skews)));
  return skew < needed && median(shapes.map(({ swell }) => swell)) > rules.steady;
}

function shapeOf({ samples, rate }, rules) {
  const count = Math.min(samples.length, rules.points);
  const seconds = samples.length / rate;
  const edge = Math.round((rules.edge_seconds * count) / seconds);
  const span = Math.round((rules.envelope_seconds * count) / seconds);
  const rows = bandPassed(samples, seconds, count, rules).map((row) => row.slice(edge, -edge));
  const envelopes = rows.map((row) => movingMeans(row.map(square), span).map(Math.sqrt));
  const skews = rows.map((row, order) =>
    skewOf(envelopes[order].map((level, index) => row[index + (span >> 1)] / level)),
  );
  const amplitude = movingMeans(envelopes[0], span);
  const spread = mean(amplitude.map(square)) / square(mean(amplitude)) - 1;
  return { skews, swell: Math.sqrt(Math.max(spread, 0)) };
}

/** The signal, its slope and its curvature at `count` points, by a cosine transform. */
function bandPassed(samples, seconds, count, { band_hertz: [low, high] }) {
  const rows = range(3).map(() => new Array(count).fill(0));
  for (let k = 1; k < count; k++) {
    const [hertz, step] = [k / (2 * seconds), (Math.PI * k) / samples.length];
    let size = 0;
    samples.forEach((value, j) => (size += (value - samples[0]) * Math.cos(step * (j + 0.5))));
    size *= hertz ** 4 / (hertz ** 4 + low ** 4) / (1 + (hertz / high) ** 8);
    for (let point = 0; point < count; point++) {
      const phase = (Math.PI * k * point) / count + step / 2;
      const wave = size * Math.cos(phase);
      rows[0][point] += wave;
      rows[1][point] -= size * Math.sin(phase) * hertz;
      rows[2][point] -= wave * hertz * hertz;
    }
  }
  return rows;
}

function skewOf(values) {
  const centre = mean(values);
  const moment = (power) => mean(values.map((value) => (value - centre) ** power));
  return moment(3) / moment(2) ** 1.5;
}

const square = (value) => value * value;

const movingMeans = (values, span) =>
  range(values.length - span).map((at) => sum(values.slice(at + 1, at + 1 + span)) / span);
