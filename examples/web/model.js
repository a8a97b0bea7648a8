// A bundle from `bioauth export`, run by onnxruntime-web. See docs/reference/export.md.

import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.bundle.min.mjs";
import { toHex } from "./bytes.js";

const BUNDLE_FORMAT = 1;
// A rate measured from timestamps misses its nominal value a little.
const SLACK = 0.02;

ort.env.wasm.numThreads = 1;

export class Bundle {
  static async open(url) {
    const manifest = await (await get(`${url}/manifest.json`)).json();
    if (manifest.bioauth_bundle !== BUNDLE_FORMAT) {
      throw new Error(`This code reads bundles of format ${BUNDLE_FORMAT}, and ${url} isn't one.`);
    }
    return Object.assign(new Bundle(), { url, manifest });
  }

  /** A file's bytes. The hash catches a stale or damaged copy; it isn't a signature. */
  async file(name) {
    const bytes = await (await get(`${this.url}/${name}`)).arrayBuffer();
    if (toHex(await crypto.subtle.digest("SHA-256", bytes)) !== this.manifest.files[name].sha256) {
      throw new Error(`${name} doesn't match the manifest. Export the bundle again.`);
    }
    return new Uint8Array(bytes);
  }

  async model(name = "bioauth.onnx") {
    return new Model(await ort.InferenceSession.create(await this.file(name)), this.manifest);
  }
}

class Model {
  constructor(session, manifest) {
    this.session = session;
    this.manifest = manifest;
  }

  async run(samples, rate) {
    const inputs = {
      samples: new ort.Tensor("float32", Float32Array.from(samples), [samples.length]),
      rate: new ort.Tensor("float32", Float32Array.of(rate), []),
    };
    const { embedding, quality } = await this.session.run(inputs, ["embedding", "quality"]);
    return { embedding: embedding.data, quality: quality.data[0] };
  }

  /** The embedding of a recording that is fit for `purpose`, "enrollment" or "probe". */
  async embed({ samples, rate }, purpose) {
    const { inputs, min_seconds, min_quality } = this.manifest;
    const { min, max } = inputs.rate;
    if (!(rate >= min * (1 - SLACK) && rate <= max * (1 + SLACK))) {
      throw new Error(`The rate must be ${min} to ${max} Hz, not ${Number(rate.toPrecision(4))}.`);
    }
    if (samples.length / rate < min_seconds[purpose] * (1 - SLACK)) {
      throw new Error(`The recording is too short. Record at least ${min_seconds[purpose]} s.`);
    }
    const { embedding, quality } = await this.run(samples, rate);
    if (!(quality >= min_quality)) {
      throw new Error("No clear pulse was found. Keep the sensor snug and still, and try again.");
    }
    return embedding;
  }
}

async function get(url) {
  const response = await fetch(url);
  if (!response.ok) {
    throw new Error(`Can't load ${url}. Run: bioauth export --out examples/web/bundle`);
  }
  return response;
}
