// Evenly spaced samples from a CSV of one column (samples) or two (seconds, samples).

const MAX_SECONDS = 300;

/** `rate` is used when there is no column of times. */
export function parseRecording(text, rate) {
  const rows = text.trim().split(/\r\n?|\n/).map((line) => line.split(",").map(toNumber));
  const headerLines = rows[0].every(Number.isNaN) ? 1 : 0;
  rows.splice(0, headerLines);
  if (rows.length < 2) throw new Error("The file has no samples.");

  const width = rows[0].length;
  if (width > 2) throw new Error("Give one column of samples, or two: seconds, then samples.");
  const bad = rows.findIndex((row) => row.length !== width || !row.every(Number.isFinite));
  if (bad >= 0) throw new Error(`Line ${bad + headerLines + 1} is missing a number.`);

  if (width === 2) rate = rateOf(rows.map(([time]) => time));
  if (!(rate > 0)) throw new Error("The file has no times, so give its sample rate.");
  const samples = rows.slice(0, Math.ceil(MAX_SECONDS * rate)).map((row) => row.at(-1));
  return { samples, rate };
}

function rateOf(times) {
  const period = (times.at(-1) - times[0]) / (times.length - 1);
  const onTime = (time, index) => Math.abs(time - times[0] - index * period) <= period / 2;
  if (!(period > 0) || !times.every(onTime)) {
    throw new Error("The samples aren't evenly spaced. Use a stretch without gaps.");
  }
  return 1 / period;
}

const toNumber = (cell) => (cell.trim() === "" ? NaN : Number(cell));
