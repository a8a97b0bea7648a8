// The binary BCH(511, 28) code of docs/reference/keys.md. Bit i of a word is the coefficient of x^i.

export const LENGTH = 511;
export const MESSAGE_BITS = 28;
export const RADIUS = 111;

const FIELD_POLYNOMIAL = 0x211; // x^9 + x^4 + 1
const POWERS = new Uint16Array(LENGTH);
const LOGS = new Uint16Array(LENGTH + 1);
for (let exponent = 0, value = 1; exponent < LENGTH; exponent++) {
  POWERS[exponent] = value;
  LOGS[value] = exponent;
  value <<= 1;
  if (value > LENGTH) value ^= FIELD_POLYNOMIAL;
}

const alpha = (exponent) => POWERS[(exponent + LENGTH) % LENGTH];
const times = (a, b) => (a && b ? alpha(LOGS[a] + LOGS[b]) : 0);
const over = (a, b) => (a ? alpha(LOGS[a] - LOGS[b]) : 0);

function valueAt(polynomial, x) {
  let value = 0;
  for (let i = polynomial.length - 1; i >= 0; i--) value = times(value, x) ^ polynomial[i];
  return value;
}

function product(left, right) {
  const result = new Array(left.length + right.length - 1).fill(0);
  left.forEach((a, i) => right.forEach((b, j) => (result[i + j] ^= times(a, b))));
  return result;
}

/** The least binary polynomial with the roots α to α^222. Each root's square is a root too. */
export const GENERATOR = (() => {
  const roots = new Set();
  for (let first = 1; first <= 2 * RADIUS; first++) {
    for (let root = first; !roots.has(root); root = (2 * root) % LENGTH) roots.add(root);
  }
  return [...roots].reduce((polynomial, root) => product(polynomial, [alpha(root), 1]), [1]);
})();

export const encode = (message) => Uint8Array.from(product(message, GENERATOR));

/** The bits to flip to reach a codeword, or null if none is within RADIUS. */
export function findErrors(word) {
  const ones = [...word.keys()].filter((position) => word[position]);
  const syndrome = (_, j) => ones.reduce((sum, position) => sum ^ alpha(position * (j + 1)), 0);
  const syndromes = Array.from({ length: 2 * RADIUS }, syndrome);
  const { locator, degree } = berlekampMassey(syndromes);
  if (degree > RADIUS) return null;
  const errors = word.map((_, position) => valueAt(locator, alpha(-position)) === 0);
  return weight(errors) === degree ? errors : null;
}

export const weight = (bits) => bits.reduce((sum, bit) => sum + bit, 0);

function berlekampMassey(syndromes) {
  let locator = [1];
  let degree = 0;
  let last = { locator, discrepancy: 1, step: -1 };
  syndromes.forEach((syndrome, step) => {
    let discrepancy = syndrome;
    for (let i = 1; i <= degree; i++) discrepancy ^= times(locator[i], syndromes[step - i]);
    if (discrepancy === 0) return;

    const scale = over(discrepancy, last.discrepancy);
    const shift = step - last.step;
    const corrected = new Uint16Array(Math.max(locator.length, shift + last.locator.length));
    corrected.set(locator);
    last.locator.forEach((term, i) => (corrected[shift + i] ^= times(scale, term)));
    if (2 * degree <= step) {
      last = { locator, discrepancy, step };
      degree = step + 1 - degree;
    }
    locator = corrected;
  });
  return { locator, degree };
}
