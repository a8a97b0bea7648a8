// Checks of this port against the published test vectors. Each returns what failed.

import * as bch from "./bch.js";
import { fromHex, pack, toHex } from "./bytes.js";
import { parseRecording } from "./csv.js";
import { biometricHash, deriveSigningKey, recover } from "./keys.js";
import { unwrapWithCode } from "./recovery.js";
import { publicKeyOf } from "./signing.js";

/** Every model of a Bundle, against its vectors.json. */
export async function checkModels(bundle) {
  const { cases, fixed_cases, tolerance } = JSON.parse(await bundle.text("vectors.json"));
  const { models, fixed } = bundle.manifest;
  const result = { checked: 0, worst: 0, failures: [] };
  for (const file of [...Object.keys(models), ...(fixed ? [fixed.file] : [])]) {
    const model = await bundle.model(file);
    for (const { name, signal, rate, expected } of model.fixed ? fixed_cases : cases) {
      const found = await model.run(parseRecording(await bundle.text(signal)).samples, rate);
      const { quality, embedding } = expected[file];
      const gaps = embedding.map((value, index) => value - found.embedding[index]);
      const gap = Math.max(...[quality - found.quality, ...gaps].map(Math.abs));
      if (!(gap <= tolerance)) result.failures.push(`${file}, ${name}: off by ${gap}`);
      result.worst = Math.max(result.worst, gap);
      result.checked++;
    }
  }
  return result;
}

/** The key format, against the parsed tests/fixtures/keys-v1.json. */
export async function checkKeys(vectors) {
  const result = { checked: 0, failures: [] };
  const expect = (what, found, expected) => {
    if (found !== expected) result.failures.push(`${what}: ${found}, not ${expected}`);
    result.checked++;
  };
  const generator = BigInt(`0b${[...bch.GENERATOR].reverse().join("")}`);
  expect("generator", generator.toString(16), vectors.generator);

  const secret = fromHex(vectors.device_secret);
  for (const vector of vectors.cases) {
    const salt = fromHex(vector.salt);
    const hash = await biometricHash(vector.embedding, secret, salt);
    const key = await deriveSigningKey(hash, secret, salt);
    expect("hash", toHex(pack(hash)), vector.hash);
    expect("private key", toHex(key), vector.private_key);
    expect("public key", toHex(await publicKeyOf(key)), vector.public_key);
    const unwrapped = await unwrapWithCode(vector.recovery, vector.recovery_code, secret);
    expect("the recovery code's key", toHex(unwrapped), vector.private_key);
    for (const probe of vector.probes) {
      const probeHash = await biometricHash(probe.embedding, secret, salt);
      const found = await recover(vector, probe.embedding, secret, vectors.allowed_errors);
      expect("probe's hash", toHex(pack(probeHash)), probe.hash);
      expect(
        "recovered key",
        found && toHex(found.key),
        probe.accepted ? vector.private_key : null,
      );
      if (found) expect("corrected bits", found.corrected, probe.differing_bits);
    }
  }
  return result;
}
