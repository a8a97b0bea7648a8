// Stands in for keys.js where the traces are replayed hundreds of times. It counts differing bits
// in place of decoding them, and hashes each embedding once.

import { RADIUS, weight } from "./bch.js";
import { fromHex, toHex, xor } from "./bytes.js";
import * as real from "./real-keys.js";

export const { SALT_BYTES, derive, seal, unseal } = real;
const hashes = new Map();

async function hashOf(embedding, secret, salt) {
  const name = `${salt} ${embedding.slice(0, 4)}`;
  if (!hashes.has(name)) hashes.set(name, real.biometricHash(embedding, secret, fromHex(salt)));
  return hashes.get(name);
}

export async function bind(embedding, secret, { key, salt }) {
  key ??= await real.deriveSigningKey(await hashOf(embedding, secret, toHex(salt)), secret, salt);
  return { key, helper: { salt: toHex(salt), embedding, key: toHex(key) } };
}

export async function recover({ salt, embedding: bound, key }, embedding, secret, allowed) {
  const errors = xor(await hashOf(bound, secret, salt), await hashOf(embedding, secret, salt));
  return weight(errors) <= Math.min(allowed, RADIUS) ? { key: fromHex(key) } : null;
}
