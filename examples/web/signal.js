// From samples to judged windows: "Signals" in docs/reference/porting.md. A lost sample is NaN.

import { SLACK } from "./model.js";
import { isNoise } from "./noise.js";
import { centroid, clamp, distance, mean, median, plus, range, scaled, unit } from "./numbers.js";
import { Refusal } from "./refusal.js";
import { RepeatDetector } from "./repeats.js";

const WANTED_WINDOWS = { enrollment: 6, probe: 1 };
const ROUNDING_SECONDS = 1e-4;

/** The embedding of a recording's first usable windows. `purpose` is "enrollment" or "probe". */
export async function embed(model, { samples, rate }, purpose) {
  const { client, min_seconds } = model.manifest;
  const needed = min_seconds[purpose];
  requireRate(model, rate);
  if (samples.length / rate < needed * (1 - SLACK)) {
    throw new Refusal("too_short", `The recording is too short. Record at least ${needed} s.`);
  }
  const count = Math.max(Math.round(samples.length / rate / client.signal.window_seconds), 1);
  const length = model.fixed?.samples ?? Math.floor(samples.length / count);
  const usable = [];
  for (let end = length; end <= samples.length; end += length) {
    const window = await judge(model, samples.slice(end - length, end), rate);
    if (window.signal === "usable" && usable.push(window) === WANTED_WINDOWS[purpose]) break;
  }
  const seconds = (usable.length * length) / rate;
  if (seconds < needed * (1 - SLACK)) {
    throw new Refusal(
      "poor_signal",
      `No clear pulse: ${Math.round(seconds)} s is usable, and ${needed} s is needed. ` +
        "Keep the sensor snug and still, and try again.",
    );
  }
  if (isNoise(usable, client.noise)) {
    throw new Refusal(
      "no_pulse",
      "This is noise, not a pulse. Check that the sensor touches skin.",
    );
  }
  return unit(usable.map(({ embedding, quality }) => scaled(embedding, quality)).reduce(plus));
}

/** Feeds a monitor from one evenly sampled channel. Await each push before the next. */
export class Stream {
  #samples = [];
  #motion = [];
  #count = 0;
  #contactAt = -Infinity;

  constructor(model, monitor, rate) {
    requireRate(model, rate);
    Object.assign(this, { model, monitor, rate, rules: model.manifest.client });
    this.repeats = new RepeatDetector(this.rules.repeats, rate);
    this.nextEnd = this.rules.signal.window_seconds;
  }

  /** `motion` is rows of [x, y, z] in g, over the chunk's span. Returns the monitor's state. */
  async push(chunk, { motion = [], onWrist } = {}) {
    const { window_seconds, hop_seconds } = this.rules.signal;
    const start = this.#count / this.rate;
    const seconds = (this.#count += chunk.length) / this.rate;
    if (onWrist !== undefined) {
      await this.monitor.contact(onWrist);
      this.#contactAt = onWrist ? seconds : -Infinity;
      if (!onWrist) this.nextEnd = seconds + window_seconds;
    }
    const timed = (values) =>
      Array.from(values, (value, i) => [start + ((seconds - start) * i) / values.length, value]);
    this.#samples = this.#samples.concat(timed(chunk));
    this.#motion = this.#motion.concat(timed(motion));

    const windows = [];
    for (; this.nextEnd <= seconds + ROUNDING_SECONDS; this.nextEnd += hop_seconds) {
      windows.push(await this.#window(this.nextEnd - window_seconds, this.nextEnd));
    }
    this.#samples = between(this.#samples, this.nextEnd - window_seconds, Infinity);
    this.#motion = between(this.#motion, this.nextEnd - window_seconds, Infinity);
    return this.monitor.push(seconds, windows);
  }

  async #window(start, end) {
    const within = (timed) => between(timed, start, end).map(([, value]) => value);
    let samples = within(this.#samples);
    // At a rate that isn't whole, windows differ by a sample, which a fixed graph doesn't allow.
    const length = this.model.fixed?.samples;
    if (Math.abs(samples.length - length) === 1)
      samples = [...samples, samples.at(-1)].slice(0, length);
    const about = {
      end,
      motion: sustainedMotion(within(this.#motion), this.rules.signal),
      contact: this.#contactAt > start,
    };
    if (this.repeats.isRepeat(samples, start, end)) return { ...about, signal: "repeated" };
    const window = await judge(this.model, samples, this.rate);
    if (window.signal === "usable" && isNoise([window], this.rules.noise))
      window.signal = "no_pulse";
    return { ...about, ...window };
  }
}

async function judge(model, samples, rate) {
  const { min_quality, client } = model.manifest;
  const { fewest_levels, clipped_share, faint_share } = client.signal;
  const present = samples.filter(Number.isFinite);
  if (!present.length) return { signal: "missing" };
  if (new Set(present).size < fewest_levels) return { signal: "flat" };
  if (present.length < samples.length) return { signal: "poor" };
  if (shareAtLimits(samples) > clipped_share) return { signal: "poor" };
  const { embedding, quality } = await model.run(samples, rate);
  if (quality < faint_share * min_quality) return { signal: "no_pulse" };
  const isEmbedding = embedding.every(Number.isFinite) && embedding.some(Boolean);
  if (!(quality >= min_quality && isEmbedding)) return { signal: "poor" };
  return { signal: "usable", embedding, quality, samples, rate };
}

function requireRate(model, rate) {
  const { min, max } = model.manifest.inputs.rate;
  if (!(rate >= min * (1 - SLACK) && rate <= max * (1 + SLACK))) {
    const given = Number(rate.toPrecision(4));
    throw new Refusal("bad_rate", `The rate must be ${min} to ${max} Hz, not ${given}.`);
  }
}

function shareAtLimits(samples) {
  const [low, high] = [Math.min(...samples), Math.max(...samples)];
  const margin = (high - low) / 1000;
  return mean(samples.map((value) => value <= low + margin || value >= high - margin));
}

const between = (timed, start, end) =>
  timed.filter(([time]) => time >= start - ROUNDING_SECONDS && time < end - ROUNDING_SECONDS);

/** The median second's, so that steps count, and a gesture or a turn of the wrist doesn't. */
export function sustainedMotion(motion, { fewest_motion_rows, window_seconds }) {
  const rows = motion.filter((row) => row.every(Number.isFinite));
  if (!rows.length) return 0;
  const count = clamp(Math.floor(rows.length / fewest_motion_rows), [1, window_seconds]);
  const length = Math.floor(rows.length / count);
  const variances = range(count).map((index) => {
    const part = rows.slice(index * length, (index + 1) * length);
    const centre = centroid(part);
    return mean(part.map((row) => distance(row, centre) ** 2));
  });
  return Math.sqrt(median(variances));
}
