import { randomBytes, toHex, utf8 } from "./bytes.js";
import { parseRecording } from "./csv.js";
import { Bundle } from "./model.js";
import { Monitor } from "./monitor.js";
import { Stream, embed } from "./signal.js";
import { sign } from "./signing.js";
import { Verifier } from "./verifier.js";

const MAX_FILE_BYTES = 20e6;
const element = (id) => document.getElementById(id);

// An app keeps the secret in the platform's keystore, and the record on its disk.
// This page holds both in memory.
const deviceSecret = randomBytes(32);
let record, model, verifier;
const store = { read: () => record, write: (updated) => (record = updated) };

async function start() {
  const bundle = await Bundle.open("bundle");
  verifier = new Verifier(bundle.manifest, deviceSecret, store);
  model = await bundle.model();
  element("challenge").value = toHex(randomBytes(16));
  return "Ready. Choose a recording to enrol.";
}

async function enrol() {
  const recording = await chosenRecording("enrolment");
  const enrolled = await verifier.enroll(await embed(model, recording, "enrollment"));
  element("public-key").value = enrolled.publicKey;
  element("issued-code").value = enrolled.recoveryCode;
  element("signature").value = "";
  const channel = recording.channel ? `"${recording.channel}"` : "the samples";
  return `Enrolled from ${channel} at ${recording.rate.toFixed(1)} Hz. Now sign, or wear it.`;
}

const keyByPulse = async () =>
  verifier.verify(await embed(model, await chosenRecording("probe"), "probe"));

const keyByCode = () => verifier.recover(element("code").value);

async function signChallenge(getKey) {
  element("signature").value = "";
  // The page adds its own prefix, so that a server can't get anything but a login signed.
  const message = utf8(`example-login:${element("challenge").value}`);
  element("signature").value = toHex(await sign(await getKey(), message));
  return "Signed.";
}

async function wear() {
  const { samples, rate } = await chosenRecording("worn");
  const monitor = new Monitor(verifier);
  const stream = new Stream(model, monitor, rate);
  const onWrist = element("contact").checked || undefined;
  const spans = [];
  try {
    if (element("by-code").checked) await monitor.unlock(element("code").value);
    for (let second = 1; Math.ceil(second * rate) <= samples.length; second++) {
      const chunk = samples.slice(Math.ceil((second - 1) * rate), Math.ceil(second * rate));
      const { status } = await stream.push(chunk, { onWrist });
      if (status !== spans.at(-1)?.status) spans.push({ status, start: second, seconds: 0 });
      spans.at(-1).seconds++;
    }
  } finally {
    await monitor.close();
    showSpans(spans);
  }
  const verified = spans.reduce(
    (sum, span) => sum + span.seconds * (span.status === "verified"),
    0,
  );
  return `Replayed ${Math.floor(samples.length / rate)} s. The key would sign for ${verified} s.`;
}

function showSpans(spans) {
  element("timeline").replaceChildren();
  element("changes").replaceChildren();
  for (const { status, start, seconds } of spans) {
    const bar = element("timeline").appendChild(document.createElement("span"));
    const item = element("changes").appendChild(document.createElement("li"));
    bar.dataset.status = item.dataset.status = status;
    bar.style.flexGrow = seconds;
    item.textContent = `${start} s: ${status.replace("_", " ")}`;
  }
}

async function chosenRecording(id) {
  const [file] = element(id).files;
  if (!file) throw new Error("Choose a CSV file first.");
  if (file.size > MAX_FILE_BYTES) throw new Error("The file is over 20 MB. Use a shorter one.");
  return parseRecording(await file.text(), element("rate").valueAsNumber);
}

async function perform(step) {
  show("busy", "Working…");
  try {
    show("done", await step());
  } catch (error) {
    show("failed", error.message);
  }
}

function show(state, text) {
  element("status").dataset.state = state;
  element("status").textContent = text;
  for (const id of Object.keys(ACTIONS)) {
    element(id).disabled = state === "busy" || !(id === "enrol" ? model : record);
  }
}

const ACTIONS = {
  enrol,
  sign: () => signChallenge(keyByPulse),
  "sign-by-code": () => signChallenge(keyByCode),
  wear,
};
for (const [id, action] of Object.entries(ACTIONS)) {
  element(id).addEventListener("click", () => perform(action));
}
perform(start);
