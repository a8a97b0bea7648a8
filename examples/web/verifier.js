// One wearer's record, and every way to their key: docs/reference/porting.md.

import * as bch from "./bch.js";
import { randomBytes, toHex } from "./bytes.js";
import { SALT_BYTES, bind, recover } from "./keys.js";
import { pageClock, secondsToWait } from "./lockout.js";
import { unwrapWithCode, wrapWithNewCode } from "./recovery.js";
import { Refusal } from "./refusal.js";
import { publicKeyOf } from "./signing.js";

const CLIENT_FORMAT = 1;
const NO_FAILURES = { failures: 0, last_failure: null };

export class Verifier {
  #turn = Promise.resolve();

  /**
   * `store` has read(), which returns the record, and write(record), which may be async and
   * throws unless the record is safely stored. Only a replay passes `clock` and `newSalt`.
   */
  constructor(manifest, secret, store, { clock = pageClock, newSalt = randomSalt } = {}) {
    if (manifest.client?.format !== CLIENT_FORMAT) {
      throw new Error(
        `This code needs a bundle with client rules of format ${CLIENT_FORMAT}. ` +
          "Export the model again, with the bioauth that this example came with.",
      );
    }
    const { client: rules, threshold } = manifest;
    Object.assign(this, { rules, threshold, secret, store, clock, newSalt });
  }

  /** Runs `work` after all earlier work, or guesses made at once would count as one failure. */
  inTurn(work) {
    const result = this.#turn.then(work);
    this.#turn = result.catch(() => {});
    return result;
  }

  enroll = (embedding) =>
    this.inTurn(async () => {
      const { helper, key } = await bind(embedding, this.secret, { salt: this.newSalt() });
      const { code, recovery } = await wrapWithNewCode(key, this.secret);
      const publicKey = toHex(await publicKeyOf(key));
      const templates = [{ helper, created: this.clock().wall }];
      await this.#save({ public_key: publicKey, recovery, templates, ...NO_FAILURES });
      return { publicKey, recoveryCode: code };
    });

  /** The key, for a probe's embedding. */
  verify = (embedding) => this.inTurn(() => this.attempt(embedding));

  /** The key, for the recovery code. */
  recover = (code) => this.inTurn(() => this.openWithCode(code));

  /** A new recovery code, for the old one. */
  rotate = (oldCode) =>
    this.inTurn(async () => {
      const key = await unwrapWithCode(this.store.read().recovery, oldCode, this.secret);
      const { code, recovery } = await wrapWithNewCode(key, this.secret);
      await this.#save({ recovery, ...NO_FAILURES });
      return code;
    });

  secondsToWait(record = this.store.read()) {
    return secondsToWait(this.rules.lockout, record, this.clock());
  }

  // The rest is for a caller whose turn it is.

  async attempt(embedding, { share = 1, counted = true } = {}) {
    const { failures } = this.store.read();
    const wait = this.secondsToWait();
    if (wait > 0) {
      const cure = `Wait ${Math.ceil(wait)} s, or use the recovery code.`;
      throw new Refusal("locked_out", `Locked out after ${failures} failures. ${cure}`);
    }
    // Stored before comparing, so that no power cut or full disk buys a free guess.
    if (counted) await this.#save({ failures: failures + 1, last_failure: this.clock() });
    const key = await this.match(embedding, share);
    if (!key) throw new Refusal("mismatch", "Not recognised. Try again, or use the recovery code.");
    if (this.store.read().failures) await this.#save(NO_FAILURES);
    return key;
  }

  /** Counts nothing, so it is only for an attempt, or for one who holds the key. */
  async match(embedding, share = 1) {
    const { templates } = this.store.read();
    const narrowing = templates.length ** -this.rules.verifier.narrowing_exponent;
    const angle = Math.acos(this.threshold) * narrowing * share;
    const allowed = Math.floor((bch.LENGTH * angle) / Math.PI);
    for (const { helper } of templates.toReversed()) {
      const found = await recover(helper, embedding, this.secret, allowed);
      if (found) return found.key;
    }
    return null;
  }

  async openWithCode(code) {
    const { recovery, failures } = this.store.read();
    const key = await unwrapWithCode(recovery, code, this.secret);
    // The fallback factor must work on a full disk, where the pulse can't be tried.
    if (failures) await this.#save(NO_FAILURES).catch(() => {});
    return key;
  }

  /** Keeps the enrolment, and one learned template for each of the newest days. */
  async learn(embedding, key) {
    const { max_templates, same_day_seconds } = this.rules.verifier;
    const { helper } = await bind(embedding, this.secret, { key, salt: this.newSalt() });
    const created = this.clock().wall;
    const [enrolled, ...learned] = this.store.read().templates;
    const otherDays = learned.filter((old) => Math.abs(created - old.created) >= same_day_seconds);
    const newest = [...otherDays, { helper, created }].slice(1 - max_templates);
    await this.#save({ templates: [enrolled, ...newest] }).catch(() => {});
  }

  async #save(changes) {
    try {
      await this.store.write({ ...this.store.read(), ...changes });
    } catch (error) {
      throw new Refusal("store_unavailable", `Can't store the record: ${error.message}`);
    }
  }
}

const randomSalt = () => randomBytes(SALT_BYTES);
