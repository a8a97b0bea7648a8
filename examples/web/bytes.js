export const utf8 = (text) => new TextEncoder().encode(text);

export const randomBytes = (count) => crypto.getRandomValues(new Uint8Array(count));

export const concat = (...parts) => Uint8Array.from(parts.flatMap((part) => [...part]));

export const toHex = (bytes) =>
  Array.from(new Uint8Array(bytes), (byte) => byte.toString(16).padStart(2, "0")).join("");

export const fromHex = (hex) =>
  Uint8Array.from(hex.match(/../g) ?? [], (pair) => parseInt(pair, 16));

export const xor = (left, right) => left.map((value, index) => value ^ right[index]);

/** Bit 0 is the top bit of byte 0. */
export function pack(bits) {
  const bytes = new Uint8Array(Math.ceil(bits.length / 8));
  bits.forEach((bit, index) => (bytes[index >> 3] |= bit << (7 - (index & 7))));
  return bytes;
}

export const unpack = (bytes, count) =>
  Uint8Array.from({ length: count }, (_, index) => (bytes[index >> 3] >> (7 - (index & 7))) & 1);
