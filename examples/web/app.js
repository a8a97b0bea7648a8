import { randomBytes, toHex, utf8 } from "./bytes.js";
import { parseRecording } from "./csv.js";
import { bind, recover } from "./keys.js";
import { Bundle } from "./model.js";
import { publicKeyOf, sign } from "./signing.js";

const MAX_FILE_BYTES = 20e6;
const element = (id) => document.getElementById(id);

// An app keeps the secret in the platform's keystore, and stores the helper data.
// This page holds both in memory, and never keeps the key or the embedding.
const deviceSecret = randomBytes(32);
let helper;
let model;

async function start() {
  model = await (await Bundle.open("bundle")).model();
  element("challenge").value = toHex(randomBytes(16));
  return "Ready. Choose a recording to enrol.";
}

async function enrol() {
  const embedding = await model.embed(await chosenRecording("enrolment"), "enrollment");
  const bound = await bind(embedding, deviceSecret);
  helper = bound.helper;
  element("public-key").value = toHex(await publicKeyOf(bound.key));
  element("signature").value = "";
  return "Enrolled. Now sign with another recording.";
}

async function signChallenge() {
  element("signature").value = "";
  const embedding = await model.embed(await chosenRecording("probe"), "probe");
  const allowed = model.manifest.allowed_errors;
  const found = await recover(helper, embedding, deviceSecret, allowed);
  if (!found) throw new Error("Not recognised: this pulse doesn't recover the key.");
  // The page adds its own prefix, so that a server can't get anything but a login signed.
  const message = utf8(`example-login:${element("challenge").value}`);
  element("signature").value = toHex(await sign(found.key, message));
  return `Signed. The key came back with ${found.corrected} bits corrected, of ${allowed} allowed.`;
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
  element("enrol").disabled = state === "busy" || !model;
  element("sign").disabled = state === "busy" || !helper;
}

element("enrol").addEventListener("click", () => perform(enrol));
element("sign").addEventListener("click", () => perform(signChallenge));
perform(start);
