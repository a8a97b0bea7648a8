"""Scores recordings as an app without the SDK would. Run as: bare_runtime.py BUNDLE IN OUT."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime

bundle, recordings, out = Path(sys.argv[1]), np.load(sys.argv[2]), sys.argv[3]
manifest = json.loads((bundle / "manifest.json").read_text())
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(bundle / "bioauth.onnx", options)


def embed(samples):
    inputs = {"samples": samples.astype("f"), "rate": recordings["rate"].astype("f")}
    embedding, quality = session.run(["embedding", "quality"], inputs)
    return embedding if quality >= manifest["min_quality"] else embedding * np.nan


templates = np.array([embed(samples) for samples in recordings["enrolments"]])
probes = np.array([embed(samples) for samples in recordings["probes"]])
assert not [name for name in sys.modules if name.startswith(("bioauth", "scipy", "torch"))]
np.save(out, probes @ templates.T)
