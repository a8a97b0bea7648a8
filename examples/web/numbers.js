export const sum = (values) => values.reduce((total, value) => total + value, 0);

export const mean = (values) => sum(values) / values.length;

export function median(values) {
  const sorted = Float64Array.from(values).sort();
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

export const clamp = (value, [low, high]) => Math.min(Math.max(value, low), high);

export function dot(left, right) {
  let total = 0;
  for (let index = 0; index < left.length; index++) total += left[index] * right[index];
  return total;
}

export const plus = (left, right) => left.map((value, index) => value + right[index]);

export const scaled = (vector, factor) => vector.map((value) => value * factor);

export const centroid = (vectors) => scaled(vectors.reduce(plus), 1 / vectors.length);

export const unit = (vector) => scaled(vector, 1 / Math.max(Math.sqrt(dot(vector, vector)), 1e-12));

export function distance(left, right) {
  let squares = 0;
  for (let index = 0; index < left.length; index++) squares += (left[index] - right[index]) ** 2;
  return Math.sqrt(squares);
}

export const range = (count) => Array.from({ length: Math.max(count, 0) }, (_, index) => index);
