// ECDSA on P-256, in the DER encodings that bioauth.verify_signature reads.

import { concat, fromHex } from "./bytes.js";

const { subtle } = crypto;
const CURVE = { name: "ECDSA", namedCurve: "P-256" };
// PKCS #8 up to the scalar. It omits the public point, which WebCrypto then works out.
const PKCS8_PREFIX = fromHex(
  "3041020100301306072a8648ce3d020106082a8648ce3d030107042730250201010420",
);

export async function publicKeyOf(scalar) {
  const { kty, crv, x, y } = await subtle.exportKey("jwk", await privateKey(scalar));
  const key = await subtle.importKey("jwk", { kty, crv, x, y }, CURVE, true, ["verify"]);
  return new Uint8Array(await subtle.exportKey("spki", key));
}

export async function sign(scalar, message) {
  const key = await privateKey(scalar);
  return toDer(new Uint8Array(await subtle.sign({ name: "ECDSA", hash: "SHA-256" }, key, message)));
}

/** WebCrypto gives r and s as 32 bytes each. */
export function toDer(signature) {
  const body = concat(derInteger(signature.slice(0, 32)), derInteger(signature.slice(32)));
  return concat([0x30, body.length], body);
}

function derInteger(bytes) {
  const digits = bytes.slice(bytes.findIndex((byte) => byte !== 0));
  const positive = digits[0] & 0x80 ? concat([0], digits) : digits;
  return concat([0x02, positive.length], positive);
}

const privateKey = (scalar) =>
  subtle.importKey("pkcs8", concat(PKCS8_PREFIX, scalar), CURVE, true, ["sign"]);
