// A bundle from `bioauth export`, run by onnxruntime-web. See docs/reference/export.md.

import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.bundle.min.mjs";
import { toHex } from "./bytes.js";

const BUNDLE_FORMAT = 1;
// A rate measured from timestamps misses its nominal value a little.
export const SLACK = 0.02;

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

  async text(name) {
    return new TextDecoder().decode(await this.file(name));
  }

  async model(name = "bioauth.onnx") {
    const { fixed } = this.manifest;
    const session = await ort.InferenceSession.create(await this.file(name));
    return new Model(session, this.manifest, name === fixed?.file ? fixed : null);
  }
}

class Model {
  /** `fixed` is the manifest's entry, for the graph that takes one rate and one length. */
  constructor(session, manifest, fixed) {
    Object.assign(this, { session, manifest, fixed });
  }

  async run(samples, rate) {
    // Float32 would round the pulse out of a wide converter's counts.
    const centred = Float32Array.from(samples, (value) => value - samples[0]);
    const inputs = { samples: new ort.Tensor("float32", centred, [samples.length]) };
    if (!this.fixed) inputs.rate = new ort.Tensor("float32", Float32Array.of(rate), []);
    else if (
      samples.length !== this.fixed.samples ||
      Math.abs(rate / this.fixed.rate - 1) > SLACK
    ) {
      throw new Error(`This graph takes ${this.fixed.samples} samples at ${this.fixed.rate} Hz.`);
    }
    const { embedding, quality } = await this.session.run(inputs, ["embedding", "quality"]);
    return { embedding: [...embedding.data], quality: quality.data[0] };
  }
}

async function get(url) {
  const response = await fetch(url);
  if (!response.ok) {
    throw new Error(`Can't load ${url}. Run: bioauth export --out examples/web/bundle`);
  }
  return response;
}
