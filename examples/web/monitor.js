// When a session begins, pauses and ends: docs/reference/porting.md. A moment is {stream, clock}.

import { elapsed } from "./lockout.js";
import { clamp, dot, plus, unit } from "./numbers.js";
import { Refusal } from "./refusal.js";
import { sign } from "./signing.js";
import { Tracker } from "./tracker.js";

/** Either time can stall, so the faster one counts. */
const since = (now, then) => Math.max(now.stream - then.stream, now.clock - then.clock, 0);

/** 1, 2, 3, 4, 6, 8, 12, 16, 24... */
const isLook = (windows) => [1, 3].includes(windows / (windows & -windows));

export class Monitor {
  status = "collecting";
  session = null;
  #attempt = null;
  #newlyWorn = true;
  #reportedOff = false;
  #pulseless = Infinity;
  #repeats = 0;
  #nextAttemptAt = -Infinity;
  #stream = 0;
  #clock = 0;
  #heard = { stream: 0, clock: 0 };
  #signalAt = this.#heard;
  #instant;
  #record;

  constructor(verifier, limits = {}) {
    this.verifier = verifier;
    this.rules = { ...verifier.rules.signal, ...verifier.rules.session };
    this.limits = { ...verifier.rules.limits, ...limits };
    this.tracker = new Tracker(verifier.rules.tracker, verifier.threshold);
    this.#instant = verifier.clock();
    this.#record = verifier.store.read();
  }

  /** The stream is now `seconds` long, and has completed these windows. */
  push = (seconds, windows = []) =>
    this.#call(async () => {
      this.#stream = seconds;
      const now = this.#now();
      try {
        for (const window of windows) {
          const at = { stream: window.end, clock: now.clock - (now.stream - window.end) };
          await this.#observe({ motion: 0, ...window }, at);
        }
      } catch (error) {
        this.#end("collecting");
        throw error;
      }
      this.#tick(now);
      return this.#state();
    });

  /** The contact sensor's report. */
  contact = (onWrist) =>
    this.#call(() => {
      if (!onWrist) {
        this.#end("off_wrist");
        this.#allowAttempt();
      } else if (this.#reportedOff && this.status === "off_wrist") this.status = "collecting";
      this.#reportedOff = !onWrist;
    });

  unlock = (recoveryCode) =>
    this.#call(async () => {
      const key = await this.verifier.openWithCode(recoveryCode);
      this.#reread();
      const [earlier, now] = [this.session, this.#now()];
      this.#begin("pin", key, now);
      this.session.learningSince = this.#heard = this.#signalAt = now;
      this.#pulseless = this.#repeats = 0;
      if (earlier && !earlier.paused) this.session.matched = earlier.matched;
    });

  /** Start `message` with a prefix of the app's own. */
  sign = (message, maxAge = null) =>
    this.#call(() => {
      this.#reread();
      const { status, pulse_age } = this.#state();
      if (status !== "verified") {
        throw new Refusal("not_verified", `The wearer isn't verified: the status is ${status}.`);
      }
      if (maxAge !== null && !(pulse_age !== null && pulse_age <= maxAge)) {
        throw new Refusal("pulse_too_old", `The pulse hasn't matched in the last ${maxAge} s.`);
      }
      return sign(this.session.key, message);
    });

  state = () => this.#call(() => this.#state());

  close = () => this.#call(() => this.#end("collecting"));

  #call(work) {
    return this.verifier.inTurn(() => {
      this.#tick(this.#now());
      return work();
    });
  }

  #now() {
    const [instant, earlier] = [this.verifier.clock(), this.#instant];
    this.#clock += Math.max(elapsed(instant, earlier), instant.wall - earlier.wall);
    this.#instant = instant;
    return { stream: this.#stream, clock: this.#clock };
  }

  #state() {
    if (this.status === "locked_out") this.#reread();
    const { session } = this;
    const locked = this.verifier.secondsToWait(this.#record) > 0;
    if (this.status === "locked_out" && !locked) this.status = "collecting";
    else if (this.status === "another_wearer" && locked && !session) this.status = "locked_out";
    const [live, now] = [this.status === "verified", this.#now()];
    return {
      status: this.status,
      began_by: live ? session.origin : null,
      session_age: live ? since(now, session.began) : null,
      pulse_age: live && session.matched ? since(now, session.matched) : null,
    };
  }

  #reread() {
    const [record, earlier] = [this.verifier.store.read(), this.#record];
    const salts = ({ templates }) => templates.map(({ helper }) => helper.salt).join();
    this.#record = record;
    if (record.public_key !== earlier.public_key) this.#end("collecting");
    if (salts(record) !== salts(earlier) || record.failures < earlier.failures) {
      this.#allowAttempt();
    }
  }

  #allowAttempt() {
    this.#attempt = null;
    this.#newlyWorn = true;
  }

  #begin(origin, key, now) {
    this.session = {
      ...{ origin, key, began: now, pulseAt: now, provenAt: now, matched: null, paused: null },
      ...{ checkedAt: -Infinity, judgedAt: -Infinity, change: 0, excusable: 0, learned: [] },
    };
    this.tracker.startRun();
    this.#attempt = null;
    this.#newlyWorn = false;
    this.status = "verified";
  }

  #end(status) {
    this.session?.key.fill(0);
    this.session = null;
    this.status = status;
  }

  /** A stream that stops can't say that the device came off, so the clock has to. */
  #tick(now) {
    this.#endIfTooOld(now);
    const sampled = Math.min(now.stream - this.#heard.stream, this.rules.window_seconds);
    const silent = now.clock - this.#heard.clock - sampled;
    if (this.session && silent > this.limits.silence_grace) this.#end("collecting");
  }

  #endIfTooOld(now) {
    if (this.session && since(now, this.session.began) >= this.limits.max_session_age) {
      this.#end("collecting");
      this.#nextAttemptAt = now.stream + this.rules.window_seconds;
    }
  }

  async #observe(window, at) {
    this.#reread();
    this.#heard = { stream: at.stream, clock: Math.max(at.clock, this.#heard.clock) };
    this.#repeats = window.signal === "repeated" ? this.#repeats + 1 : 0;
    this.#endIfTooOld(at);
    if (!this.session && at.stream < this.#nextAttemptAt) return;
    if (this.session) this.#expire(this.session, window, at);
    if (window.signal !== "usable") return this.#unusable(window, at);
    this.#signalAt = at;
    this.#pulseless = 0;
    return this.session ? this.#follow(this.session, window, at) : this.#weigh(window, at);
  }

  #expire(session, { contact }, at) {
    if (session.paused) {
      if (since(at, session.paused) > this.rules.pause_seconds) this.#end(this.status);
    } else if (contact) Object.assign(session, { pulseAt: at, provenAt: at, excusable: 0 });
    else if (since(at, session.provenAt) > this.rules.unmatched_seconds) this.#end("collecting");
  }

  #unusable({ signal, contact, motion }, at) {
    const { rules, limits, session } = this;
    if (signal === "flat" || signal === "missing") {
      if (!contact || since(at, this.#signalAt) > limits.silence_grace) this.#end("off_wrist");
      if (signal === "flat" && !contact) this.#allowAttempt();
      return;
    }
    this.#signalAt = at;
    if (signal !== "no_pulse" || contact) this.#pulseless = 0;
    else if (motion <= rules.stirring) this.#pulseless += rules.hop_seconds;
    if (this.#pulseless >= limits.grace) this.#end("off_wrist");
    else if (!session || this.#repeats >= rules.repeated_windows) this.#end("poor_signal");
    else this.#waitForPulse(session, motion, at);
  }

  /** Motion is no evidence either way, so it stops the grace period's clock for a while. */
  #waitForPulse(session, motion, at) {
    const { rules, limits } = this;
    if (motion > rules.stirring) session.excusable += rules.hop_seconds;
    const waited = since(at, session.pulseAt);
    const excused = Math.min(session.excusable, Math.max(limits.motion_grace - limits.grace, 0));
    const doubted = session.change > rules.doubt && waited >= rules.doubt_seconds;
    if ((doubted || waited - excused > limits.grace) && !session.paused) {
      this.#pause(session, "poor_signal", at, []);
    }
  }

  #pause(session, status, at, returning) {
    Object.assign(session, { paused: at, returning, learningSince: null });
    this.status = status;
    if (!this.tracker.windows.length) this.#end(status);
  }

  async #follow(session, { embedding, quality, motion, contact }, at) {
    const { rules, tracker } = this;
    const sensitivity = contact ? rules.with_contact : rules.alone;
    if (session.paused) {
      const suspected = this.status === "another_wearer" || session.change > rules.doubt;
      const familiar = suspected ? sensitivity.familiar : rules.familiar_after_motion;
      session.returning = [...session.returning, embedding].slice(-rules.return_windows);
      if (tracker.unfamiliarity(session.returning) > familiar) return;
      session.paused = null;
      this.status = "verified";
    } else if (motion > rules.moving && tracker.runLength) {
      if (!contact && tracker.unfamiliarity([embedding]) > rules.familiar_after_motion) {
        return this.#waitForPulse(session, motion, at);
      }
      Object.assign(session, { pulseAt: at, excusable: 0 });
      return this.#check(session, embedding, at);
    }
    if (contact && at.stream - session.judgedAt > rules.run_break_seconds) tracker.startRun();
    Object.assign(session, { pulseAt: at, excusable: 0, judgedAt: at.stream });
    tracker.add(embedding, quality);
    const { score, past } = tracker.change(sensitivity);
    session.change = score;
    if (score > sensitivity.change) {
      tracker.keepOnly(past);
      return this.#pause(session, "another_wearer", at, [embedding]);
    }
    await this.#learn(session, embedding, at);
    await this.#check(session, embedding, at);
  }

  async #check(session, embedding, at) {
    if (at.stream - session.checkedAt < this.rules.window_seconds) return;
    session.checkedAt = at.stream;
    if (await this.verifier.match(embedding)) session.matched = session.provenAt = at;
  }

  /** The first still windows after the PIN, once a few more have shown no change. */
  async #learn(session, embedding, at) {
    const { rules } = this;
    const { learningSince, learned } = session;
    if (!learningSince || since(at, learningSince) > rules.learning_seconds) return;
    if (at.stream - learningSince.stream < rules.window_seconds) return;
    if (learned.push(embedding) < rules.learned_windows + rules.confirming_windows) return;
    session.learningSince = null;
    const pool = learned.slice(0, rules.learned_windows).reduce(plus);
    await this.verifier.learn(unit(pool), session.key);
  }

  /** Retries add to one attempt. As separate ones, each would be an impostor's new chance. */
  async #weigh(window, at) {
    const { embedding } = window;
    const open = this.#attempt;
    if (open) open.newest = [...open.newest, embedding].slice(-this.rules.return_windows);
    if (this.status !== "locked_out") this.status = "another_wearer";
    // Only putting the device on may spend the last attempt before a lockout.
    const spare = this.#record.failures + 1 < this.verifier.rules.lockout.attempts;
    if (this.#newlyWorn || (open && !open.counted) || (spare && this.#isAnotherPulse(open))) {
      this.#attempt = { total: embedding, newest: [embedding], windows: 1, counted: false };
      this.#newlyWorn = false;
    } else if (open) {
      open.total = plus(open.total, embedding);
      if (!isLook(++open.windows)) return;
    } else return;
    await this.#decide(this.#attempt, window, at);
  }

  #isAnotherPulse(open) {
    if (!open) return true;
    const cosine = clamp(dot(unit(open.newest.reduce(plus)), unit(open.total)), [-1, 1]);
    return Math.acos(cosine) > this.rules.another_pulse * Math.acos(this.verifier.threshold);
  }

  async #decide(attempt, { embedding, quality }, at) {
    const { pooled_share, long_pool_share, long_pool_windows } = this.verifier.rules.verifier;
    const share = attempt.windows > long_pool_windows ? long_pool_share : pooled_share;
    const how = { share, counted: !attempt.counted };
    const key = await this.verifier.attempt(unit(attempt.total), how).catch((refusal) => {
      if (!["mismatch", "locked_out"].includes(refusal.code)) throw refusal;
      this.status = refusal.code === "mismatch" ? "another_wearer" : "locked_out";
      attempt.counted ||= refusal.code === "mismatch";
    });
    this.#reread();
    if (!key) return;
    this.#begin("pulse", key, at);
    Object.assign(this.session, { matched: at, checkedAt: at.stream, judgedAt: at.stream });
    this.#heard = at;
    this.tracker.add(embedding, quality);
  }
}
