// The recovery code of docs/reference/keys.md.

import { concat, fromHex, pack, randomBytes, toHex } from "./bytes.js";
import { SALT_BYTES, derive, seal, unseal } from "./keys.js";
import { Refusal } from "./refusal.js";

const BASE32 = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
const LOOKALIKES = { 0: "O", 1: "I", 8: "B" };

/** A code to show once, and the wrapped key to store. */
export async function wrapWithNewCode(key, secret) {
  const code = Array.from(randomBytes(32), (byte) => BASE32[byte % 32]).join("");
  const salt = randomBytes(SALT_BYTES);
  const sealed = await seal(await wrappingKey(code, secret, salt), key);
  return { code: code.match(/..../g).join("-"), recovery: toHex(concat(salt, sealed)) };
}

export async function unwrapWithCode(recovery, code, secret) {
  const bytes = fromHex(recovery);
  const wrapping = await wrappingKey(code, secret, bytes.slice(0, SALT_BYTES));
  const key = await unseal(wrapping, bytes.slice(SALT_BYTES));
  if (!key) throw wrong("That isn't this wearer's recovery code. Use the one issued last.");
  return key;
}

function wrappingKey(code, secret, salt) {
  const letters = code
    .replace(/[\s-]/g, "")
    .toUpperCase()
    .replace(/[018]/g, (digit) => LOOKALIKES[digit]);
  if (!/^[A-Z2-7]{32}$/.test(letters)) {
    throw wrong("A recovery code is 8 groups of 4 letters and digits. Check it for a typo.");
  }
  const bitsOf = (letter) => [4, 3, 2, 1, 0].map((shift) => (BASE32.indexOf(letter) >> shift) & 1);
  return derive(concat(secret, pack([...letters].flatMap(bitsOf))), salt, "recovery");
}

const wrong = (message) => new Refusal("wrong_recovery_code", message);
