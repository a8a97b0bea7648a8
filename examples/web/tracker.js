// Is this still the same pulse? Change detection against the session's own past.

import { centroid, clamp, distance, mean, scaled } from "./numbers.js";

export class Tracker {
  windows = [];
  runStart = 0;

  constructor(rules, threshold) {
    this.rules = rules;
    this.scale = 1 / Math.max(Math.sqrt(2 - 2 * threshold), 1e-6);
  }

  get runLength() {
    return this.windows.length - this.runStart;
  }

  add(embedding, quality) {
    const { windows, rules } = this;
    const point = scaled(embedding, this.scale);
    const jitter = windows.length >= 2 ? distance(point, windows.at(-2).point) : rules.usual_jitter;
    const added = { point, quality, jitter };
    windows.push(added);
    added.smoothed = this.#newest(Math.min(rules.smoothing, this.runLength));
    if (windows.length > rules.remembered_windows) {
      windows.shift();
      this.runStart = Math.max(this.runStart - 1, 0);
    }
  }

  /** Take the next window on trust: only a change after it counts. */
  startRun() {
    this.runStart = this.windows.length;
  }

  /** How unlike the past the newest windows are, and how many windows are that past. */
  change({ memory_exponent, jitter_exponent }) {
    const { windows, rules } = this;
    let best = { score: 0, past: windows.length };
    for (const span of rules.spans) {
      if (this.runLength <= span) break;
      const past = Math.max(windows.length - span - rules.straddling, this.runStart + 1);
      const memory = (past / rules.usual_memory) ** memory_exponent;
      const nearest = this.#nearest(this.#newest(span), past);
      const score = nearest * memory * this.#confidence(past, span, jitter_exponent);
      if (score >= best.score) best = { score, past };
    }
    return best;
  }

  unfamiliarity(embeddings) {
    return this.#nearest(scaled(centroid(embeddings), this.scale), this.windows.length);
  }

  keepOnly(past) {
    this.windows.length = past;
  }

  #newest(count) {
    return centroid(this.windows.slice(-count).map(({ point }) => point));
  }

  #nearest(point, past) {
    return Math.min(...this.windows.slice(0, past).map((old) => distance(old.smoothed, point)));
  }

  #confidence(past, span, jitterExponent) {
    const { windows, rules } = this;
    const jitters = (from, to) => windows.slice(Math.max(from, 2), to).map(({ jitter }) => jitter);
    const before = jitters(past - rules.jitter_windows, past);
    const jitter = before.length < rules.fewest_jitters ? Math.min(...jitters(0)) : mean(before);
    const quality = mean(windows.slice(-span).map((each) => each.quality));
    return (
      (rules.usual_jitter / clamp(jitter, rules.jitter_range)) ** jitterExponent *
      Math.exp(rules.quality_slope * (quality - rules.usual_quality))
    );
  }
}
