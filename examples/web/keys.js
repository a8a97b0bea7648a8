// The biometric hash and the fuzzy commitment of docs/reference/keys.md, format 1.

import * as bch from "./bch.js";
import { concat, fromHex, pack, randomBytes, toHex, unpack, utf8, xor } from "./bytes.js";

const { subtle } = crypto;
const P256_ORDER = 0xffffffff00000000ffffffffffffffffbce6faada7179e84f3b9cac2fc632551n;
const SALT_BYTES = 16;
const NONCE_BYTES = 12;

/** Make a new key, and the helper data that a close enough embedding gets it back with. */
export async function bind(embedding, secret) {
  const salt = randomBytes(SALT_BYTES);
  const hash = await biometricHash(embedding, secret, salt);
  const key = await deriveSigningKey(hash, secret, salt);
  const codeword = bch.encode(unpack(randomBytes(4), bch.MESSAGE_BITS));
  const iv = randomBytes(NONCE_BYTES);
  const wrapping = await wrappingKey(hash, secret, salt);
  const sealed = await subtle.encrypt({ name: "AES-GCM", iv }, wrapping, key);
  const helper = {
    salt: toHex(salt),
    offset: toHex(pack(xor(hash, codeword))),
    wrapped_key: toHex(concat(iv, new Uint8Array(sealed))),
  };
  return { helper, key };
}

/** The key and the count of corrected bits, or null for someone else's embedding. */
export async function recover(helper, embedding, secret, allowedErrors) {
  const salt = fromHex(helper.salt);
  const hash = await biometricHash(embedding, secret, salt);
  const errors = bch.findErrors(xor(hash, unpack(fromHex(helper.offset), bch.LENGTH)));
  if (errors === null || !(bch.weight(errors) <= allowedErrors)) return null;

  const wrapped = fromHex(helper.wrapped_key);
  const cipher = { name: "AES-GCM", iv: wrapped.slice(0, NONCE_BYTES) };
  const wrapping = await wrappingKey(xor(hash, errors), secret, salt);
  const key = await subtle.decrypt(cipher, wrapping, wrapped.slice(NONCE_BYTES)).catch(() => null);
  return key && { key: new Uint8Array(key), corrected: bch.weight(errors) };
}

export async function biometricHash(embedding, secret, salt) {
  // Zeros and NaNs hash alike for everyone, and the graph gives zeros when it finds no beat.
  if (!(dot(embedding, embedding) > 0)) throw new Error("The embedding is empty.");
  const rows = await projection(await derive(secret, salt, "projection"), embedding.length);
  return Uint8Array.from(rows, (row) => dot(row, embedding) > 0);
}

export async function deriveSigningKey(hash, secret, salt) {
  const wide = await derive(concat(secret, pack(hash)), salt, "signing-key", 48);
  const scalar = (BigInt(`0x${toHex(wide)}`) % (P256_ORDER - 1n)) + 1n;
  return fromHex(scalar.toString(16).padStart(64, "0"));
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
      earlier.forEach((value, column) => (row[column] -= along * value));
    }
    const length = Math.sqrt(dot(row, row));
    rows.push(row.map((value) => value / length));
  }
  return rows;
}

async function wrappingKey(hash, secret, salt) {
  const bytes = await derive(concat(secret, pack(hash)), salt, "template");
  return subtle.importKey("raw", bytes, "AES-GCM", false, ["encrypt", "decrypt"]);
}

async function derive(material, salt, purpose, length = 32) {
  const key = await subtle.importKey("raw", material, "HKDF", false, ["deriveBits"]);
  const hkdf = { name: "HKDF", hash: "SHA-256", salt, info: utf8(`bioauth/1/${purpose}`) };
  return new Uint8Array(await subtle.deriveBits(hkdf, key, 8 * length));
}

const dot = (left, right) => left.reduce((sum, value, index) => sum + value * right[index], 0);
