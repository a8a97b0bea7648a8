import { checkTraces } from "./traces.js";

const PARTS = ["verifier", "lockout", "limits", "session", "tracker"];
const COUNTS = /windows|templates|attempts|smoothing|spans|straddling|jitters/;
const DURATIONS = /seconds|grace|age$/;

const paths = (value, path) =>
  typeof value === "number"
    ? [path]
    : Object.keys(value).flatMap((name) => paths(value[name], [...path, name]));

/** Moves each constant by one, by 5 s or by 5%, and lists the moves that no trace notices. */
export async function unnoticed(manifest, file) {
  let traces = file.traces.toSorted((a, b) => a.steps.length - b.steps.length);
  const result = { unchanged: (await checkTraces(manifest, file)).failures, tried: 0, missed: [] };
  async function isNoticed(wrong) {
    for (const trace of traces) {
      if (!(await checkTraces(wrong, { ...file, traces: [trace] })).failures.length) continue;
      traces = [...new Set([trace, ...traces])]; // It is the likeliest to notice the next too.
      return true;
    }
    return false;
  }
  for (const path of PARTS.flatMap((part) => paths(manifest.client[part], [part]))) {
    for (const sign of [-1, 1]) {
      const wrong = structuredClone(manifest);
      const [parent, name] = [
        path.slice(0, -1).reduce((at, key) => at[key], wrong.client),
        path.at(-1),
      ];
      const label = Array.isArray(parent) ? path.at(-2) : name;
      const step = COUNTS.test(label) ? 1 : DURATIONS.test(label) ? 5 : parent[name] / 20;
      parent[name] += sign * step;
      result.tried++;
      if (!(await isNoticed(wrong))) result.missed.push(`${path.join(".")} = ${parent[name]}`);
    }
  }
  return result;
}
