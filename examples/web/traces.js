// Replays a bundle's traces.json against this client: docs/reference/porting.md.

import { fromHex, utf8 } from "./bytes.js";
import { SALT_BYTES } from "./keys.js";
import { Monitor } from "./monitor.js";
import { Refusal } from "./refusal.js";
import { Verifier } from "./verifier.js";

/** The count of steps that agreed, and each trace's first difference. */
export async function checkTraces(manifest, file) {
  const result = { checked: 0, failures: [] };
  for (const trace of file.traces) {
    try {
      await replay(manifest, file, trace);
      result.checked += trace.steps.length;
    } catch (error) {
      result.failures.push(`${trace.name}: ${error.message}`);
    }
  }
  return result;
}

async function replay(manifest, file, { embeddings, steps }) {
  let now = file.clock;
  let [full, made, stream] = [false, 0, 0];
  let record, monitor, issued;
  const store = {
    read: () => record,
    write(updated) {
      if (full) throw new Error("The disk is full.");
      record = JSON.parse(JSON.stringify(updated));
    },
  };
  const verifier = new Verifier(manifest, fromHex(file.device_secret), store, {
    clock: () => now,
    newSalt: () => new Uint8Array(SALT_BYTES).fill(made++),
  });
  const { publicKey } = await verifier.enroll(embeddings[0]);
  if (publicKey !== file.public_key) throw new Error("The enrolment gave another public key.");
  record.recovery = file.recovery;

  const calls = {
    set_clock: ({ clock }) => (now = clock),
    set_disk: (step) => (full = step.full),
    restart: ({ limits }) => ([monitor, stream] = [new Monitor(verifier, limits), 0]),
    verify: ({ embedding }) => verifier.verify(embeddings[embedding]),
    recover: ({ code }) => verifier.recover(code ?? issued),
    rotate: async ({ code }) => (issued = await verifier.rotate(code)),
    unlock: ({ code }) => monitor.unlock(code),
    sign: ({ max_age }) => monitor.sign(utf8("trace"), max_age),
    close: () => monitor.close(),
    contact: ({ on_wrist }) => monitor.contact(on_wrist),
    samples: (step) => monitor.push((stream = step.stream)),
    window(step) {
      stream = Math.max(stream, step.end);
      return monitor.push(stream, [{ ...step, embedding: embeddings[step.embedding] }]);
    },
    state() {},
  };

  const expected = {};
  for (const [index, step] of steps.entries()) {
    const { wait = 0, call } = step;
    now = { wall: now.wall + wait, boot: now.boot, uptime: now.uptime + wait };
    let result = call === "verify" ? "match" : "ok";
    try {
      await calls[call](step);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      result = error.code;
    }
    const found = {
      result,
      ...(await monitor.state()),
      holds_key: monitor.session !== null,
      change: monitor.session?.change ?? null,
      failures: record.failures,
      retry_after: verifier.secondsToWait(),
      templates: record.templates.map(({ helper }) => fromHex(helper.salt)[0]),
    };
    for (const [name, value] of Object.entries(Object.assign(expected, step.expect))) {
      const [is, should] = [found[name], value].map((each) => JSON.stringify(each));
      const areNumbers = typeof value === "number" && typeof found[name] === "number";
      if (areNumbers ? !(Math.abs(found[name] - value) <= file.tolerance) : is !== should) {
        throw new Error(`after step ${index} (${call}), ${name} is ${is}, not ${should}`);
      }
    }
  }
}
