// One evenly sampled channel from a CSV, with NaN for lost samples. An app's sensor replaces this.

import { mean, median, range } from "./numbers.js";

const MAX_SECONDS = 600;
const MAX_RATE = 1000;
const BRIDGED_SECONDS = 0.1;
const UNEVEN_SHARE = 0.05;
const MAX_TITLE_LINES = 50;
// The first pattern that fits wins. Polar's phone timestamps and Samsung's dataReceived say when a
// packet arrived, not when it was sampled.
const TIME_NAMES = [/sensor.?time/i, /^(time|sec|t$)/i, /time/i];
const PULSE_NAMES = [
  /^(ppg|pleth|bvp)(.?green)?$/i,
  /^(ppg|pleth|bvp)(?!.*(status|time))/i,
  /^channel 0$/i,
];
const OTHER_FORMATS = "'bioauth inspect FILE' reads more formats.";

/** `rate` is used when the file has no times. */
export function parseRecording(text, rate) {
  const { names, rows } = tableOf(text);
  const { time, pulse, status } = columnsOf(names, names.length || rows[0].cells.length);
  // Among bare samples an empty line may be a lost one, and nothing would show it.
  const kept = time < 0 ? rows : rows.filter(({ cells }) => cells.length);
  const column = (index) => kept.map((row) => numberAt(row, index));
  let samples = column(pulse);
  if (status >= 0) column(status).forEach((code, row) => code < 0 && (samples[row] = NaN));
  const channel = names[pulse];
  if (time >= 0) return { channel, ...evenlySpaced(column(time), samples) };

  const isEmpatica = samples[0] > 1e9 && samples[1] === 64; // Its start, and then its rate.
  if (isEmpatica) [, rate, ...samples] = samples;
  if (!(rate > 0)) throw new Error("The file has no times, so give its sample rate.");
  return { channel, rate, samples: samples.slice(0, Math.ceil(MAX_SECONDS * rate)) };
}

/** The rows from the first that holds numbers, and the names above them. */
function tableOf(text) {
  const lines = text.trimEnd().split(/\r\n?|\n/);
  const last = lines.findLast((line) => /\d/.test(line)) ?? "";
  const separator = [";", "\t"].find((each) => last.includes(each)) ?? ",";
  const rows = lines.map((line, index) => {
    const cells = line.split(separator).map((cell) => cell.replaceAll('"', "").trim());
    while (cells.at(-1) === "") cells.pop();
    return { cells, line: index + 1 };
  });
  while (rows.at(-1)?.cells.length === 0) rows.pop();
  const isNumeric = (cell) => /^[-+]?[.,]?\d/.test(cell);
  const isData = ({ cells }) => cells.length && 2 * cells.filter(isNumeric).length >= cells.length;
  const first = rows.slice(0, MAX_TITLE_LINES).findIndex(isData);
  if (first < 0 || rows.length - first < 2) {
    throw new Error(`The file has no samples in columns of numbers. ${OTHER_FORMATS}`);
  }
  // A title may come before the names, and units after them.
  const above = rows.slice(0, first).map(({ cells }) => cells);
  const wide = above.filter((cells) => cells.length >= rows[first].cells.length);
  const namesAPulse = (cells) => cells.some((cell) => PULSE_NAMES.some((name) => name.test(cell)));
  return { names: wide.findLast(namesAPulse) ?? wide.at(-1) ?? [], rows: rows.slice(first) };
}

function columnsOf(names, width) {
  const find = (patterns) =>
    patterns.map((pattern) => names.findIndex((name) => pattern.test(name))).find((at) => at >= 0);
  if (width === 1) return { time: -1, pulse: 0, status: -1 };
  let [time, pulse] = [find(TIME_NAMES), find(PULSE_NAMES)];
  if (width === 2) {
    time ??= pulse === 0 ? -1 : 0;
    pulse ??= 1 - time;
  }
  if (pulse === undefined || /bpm/i.test(names[pulse])) {
    const found = names.length ? `: ${names.slice(0, 12).join(", ")}` : ", which have no names";
    throw new Error(
      `Can't tell which holds the pulse wave among the ${width} columns${found}. ` +
        `Name it "ppg", or keep just that one column. ${OTHER_FORMATS}`,
    );
  }
  return { time: time ?? -1, pulse, status: find([/^(ppg.?)?status$/i]) ?? -1 };
}

function numberAt({ cells, line }, index) {
  const cell = cells[index] ?? "";
  const number = cell ? Number(cell.replace(",", ".")) : NaN;
  if (!Number.isFinite(number)) {
    throw new Error(`Line ${line} needs a plain number in column ${index + 1}. ${OTHER_FORMATS}`);
  }
  return number;
}

/** Timestamps jitter while a sensor's clock doesn't, so they only give the rate and the gaps. */
function evenlySpaced(times, values) {
  const steps = times.slice(1).map((time, index) => time - times[index]);
  const usual = median(steps);
  const regular = steps.filter((step) => Math.abs(step - usual) < usual / 2);
  if (regular.length < (1 - UNEVEN_SHARE) * steps.length || steps.some((step) => step < 0)) {
    throw new Error(`The samples aren't evenly spaced, or aren't in order. ${OTHER_FORMATS}`);
  }
  const period = mean(regular);
  // Seconds, ms, µs or ns: they are further apart than the rates that the graph takes.
  const rate = [1e9, 1e6, 1e3, 1].map((unit) => unit / period).find((hz) => hz < 1.1 * MAX_RATE);
  if (!rate) throw new Error(`The file has over ${MAX_RATE} samples a second. Resample it.`);

  const [samples, most] = [[values[0]], Math.ceil(MAX_SECONDS * rate)];
  for (let index = 0; index < steps.length; index++) {
    const [from, to] = [values[index], values[index + 1]];
    const lost = Math.max(Math.round(steps[index] / period) - 1, 0);
    if (samples.length + lost >= most) break;
    const slope = lost <= BRIDGED_SECONDS * rate ? (to - from) / (lost + 1) : NaN;
    for (const at of range(lost)) samples.push(from + slope * (at + 1));
    samples.push(to);
  }
  return { rate, samples };
}
