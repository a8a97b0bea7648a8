// Noticing samples that a stream has sent before, as a stuck driver or a clip on a loop does.

import { range } from "./numbers.js";

const BASE = 0x9e3779b1;

export class RepeatDetector {
  #kept = [];

  constructor(rules, rate) {
    this.rules = rules;
    this.span = Math.round(rules.span_seconds * rate);
  }

  /** Whether about half of a window or more came, bit for bit, before `start`. Remembers it. */
  isRepeat(samples, start, end) {
    const { fewest_changes, kept_a_window, kept, hits } = this.rules;
    const runs = fingerprints(samples, this.span, fewest_changes);
    if (!runs.length) return false;
    const earlier = new Set(this.#kept.filter((old) => old.end <= start).map((old) => old.run));
    // The window before this one covered its first half.
    const pick = (index) => ({ run: runs[Math.floor(((index + 3.5) / 8) * runs.length)], end });
    this.#kept = [...this.#kept, ...range(kept_a_window).map(pick)].slice(-kept);
    return runs.filter((run) => earlier.has(run)).length >= hits;
  }
}

/** A rolling hash of each run of `span` samples that varies. A stuck sensor repeats honestly. */
function fingerprints(samples, span, fewestChanges) {
  const words = new Uint32Array(Float64Array.from(samples).buffer);
  const [hashes, changes] = [[0], [0]];
  samples.forEach((value, at) => {
    const word = Math.imul(words[2 * at], BASE) ^ words[2 * at + 1];
    hashes.push((Math.imul(hashes[at], BASE) + (word ^ (word >>> 16))) | 0);
    changes.push(changes[at] + !Object.is(value, samples[at - 1]));
  });
  const power = range(span).reduce((product) => Math.imul(product, BASE), 1);
  return range(samples.length - span)
    .filter((at) => changes[at + span] - changes[at] >= fewestChanges)
    .map((at) => (hashes[at + span] - Math.imul(hashes[at], power)) | 0);
}
