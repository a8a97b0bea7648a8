// The biometric hash and the fuzzy commitment of docs/reference/keys.md, format 1.

import * as bch from "./bch.js";
import { concat, fromHex, pack, randomBytes, toHex, unpack, utf8, xor } from "./bytes.js";
import { dot } from "./numbers.js";

const { subtle } = crypto;
const P256_ORDER = 0xffffffff00000000ffffffffffffffffbce6faada7179e84f3b9cac2fc632551n;
export const SALT_BYTES = 16;
const NONCE_BYTES = 12;
const KEPT_PROJECTIONS = 16;
const projections = new Map();

/** Helper data that a close enough embedding gets `key` back with. By default the key is new. */
export async function bind(embedding, secret, { key, salt = randomBytes(SALT_BYTES) } = {}) {
  const hash = await biometricHash(embedding, secret, salt);
  key ??= await deriveSigningKey(hash, secret, salt);
  const codeword = bch.encode(unpack(randomBytes(4), bch.MESSAGE_BITS));
  const helper = {
    salt: toHex(salt),
    offset: toHex(pack(xor(hash, codeword))),
    wrapped_key: toHex(await seal(await wrappingKey(hash, secret, salt), key)),
  };
  return { helper, key };
}

/** The key and the count of corrected bits, or null for someone else's embedding. */
export async function recover(helper, embedding, secret, allowedErrors) {
  const salt = fromHex(helper.salt);
  const hash = await biometricHash(embedding, secret, salt);
  const errors = bch.findErrors(xor(hash, unpack(fromHex(helper.offset), bch.LENGTH)));
  if (errors === null || !(bch.weight(errors) <= allowedErrors)) return null;

  const wrapping = await wrappingKey(xor(hash, errors), secret, salt);
  const key = await unseal(wrapping, fromHex(helper.wrapped_key));
  return key && { key, corrected: bch.weight(errors) };
}

export async function biometricHash(embedding, secret, salt) {
  // Zeros and NaNs hash alike for everyone, and the graph gives zeros when it finds no beat.
  if (!(dot(embedding, embedding) > 0)) throw new Error("The embedding is empty.");
  const rows = await keptProjection(await derive(secret, salt, "projection"), embedding.length);
  return Uint8Array.from(rows, (row) => dot(row, embedding) > 0);
}

export async function deriveSigningKey(hash, secret, salt) {
  const wide = await derive(concat(secret, pack(hash)), salt, "signing-key", 48);
  const scalar = (BigInt(`0x${toHex(wide)}`) % (P256_ORDER - 1n)) + 1n;
  return fromHex(scalar.toString(16).padStart(64, "0"));
}

/** A session hashes with the same few every 10 s. */
function keptProjection(keyBytes, size) {
  const name = `${toHex(keyBytes)}/${size}`;
  if (projections.size > KEPT_PROJECTIONS) projections.clear();
  if (!projections.has(name)) projections.set(name, projection(keyBytes, size));
  return projections.get(name);
}

async function projection(keyBytes, size) {
  const key = await subtle.importKey("raw", keyBytes, "AES-CTR", false, ["encrypt"]);
  const cipher = { name: "AES-CTR", counter: new Uint8Array(16), length: 128 };
  const zeros = new Uint8Array(2 * bch.LENGTH * size);
  const stream = new DataView(await subtle.encrypt(cipher, key, zeros));
  const rows = [];
  for (let index = 0; index < bch.LENGTH; index++) {
    const entry = (_, column) => stream.getInt16(2 * (index * size + column)) + 0.5;
    const row = Float64Array.from({ length: size }, entry);
    for (const earlier of rows.slice(index - (index % size))) {
      const along = dot(row, earlier);
      for (let column = 0; column < size; column++) row[column] -= along * earlier[column];
    }
    const length = Math.sqrt(dot(row, row));
    rows.push(row.map((value) => value / length));
  }
  return rows;
}

const wrappingKey = (hash, secret, salt) => derive(concat(secret, pack(hash)), salt, "template");

export async function derive(material, salt, purpose, length = 32) {
  const key = await subtle.importKey("raw", material, "HKDF", false, ["deriveBits"]);
  const hkdf = { name: "HKDF", hash: "SHA-256", salt, info: utf8(`bioauth/1/${purpose}`) };
  return new Uint8Array(await subtle.deriveBits(hkdf, key, 8 * length));
}

export async function seal(keyBytes, plaintext) {
  const iv = randomBytes(NONCE_BYTES);
  const sealed = await subtle.encrypt({ name: "AES-GCM", iv }, await gcmKey(keyBytes), plaintext);
  return concat(iv, new Uint8Array(sealed));
}

/** Null if the key or any byte is wrong. */
export async function unseal(keyBytes, sealed) {
  const cipher = { name: "AES-GCM", iv: sealed.slice(0, NONCE_BYTES) };
  const opening = subtle.decrypt(cipher, await gcmKey(keyBytes), sealed.slice(NONCE_BYTES));
  return opening.then((plaintext) => new Uint8Array(plaintext)).catch(() => null);
}

const gcmKey = (bytes) => subtle.importKey("raw", bytes, "AES-GCM", false, ["encrypt", "decrypt"]);
