"""Check a bundle's model in another runtime, and measure it. It doesn't import bioauth.

    bioauth export --fixed-rate 64 --out bundle/
    python examples/runtimes.py tract bundle/ bundle/bioauth.fixed.onnx

It needs numpy and that runtime's package: onnxruntime, tract or ai-edge-litert. Memory is read
from /proc, so this runs on Linux.
"""

import argparse
import importlib
import json
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[[np.ndarray], list[np.ndarray]]
"""From samples to the embedding and the quality."""


def in_onnxruntime(onnxruntime: Any, model: Path, rate: float) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    extra = {"rate": np.array(rate, np.float32)} if len(session.get_inputs()) > 1 else {}
    return lambda samples: session.run(["embedding", "quality"], {"samples": samples, **extra})


def in_tract(tract: Any, model: Path, rate: float) -> Run:
    runnable = tract.onnx().load(model).into_model().into_runnable()
    return lambda samples: [output.to_numpy() for output in runnable.run([samples])]


def in_litert(litert: Any, model: Path, rate: float) -> Run:
    interpreter = litert.Interpreter(str(model), num_threads=1)
    interpreter.allocate_tensors()

    def run(samples: np.ndarray) -> list[np.ndarray]:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], samples)
        interpreter.invoke()
        return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]

    return run


RUNTIMES = {
    "onnxruntime": ("onnxruntime", in_onnxruntime),
    "tract": ("tract", in_tract),
    "litert": ("ai_edge_litert.interpreter", in_litert),
}


def megabytes(field: str) -> float:
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) / 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runtime", choices=RUNTIMES)
    parser.add_argument("bundle", type=Path, help="from 'bioauth export --fixed-rate HZ'")
    parser.add_argument("model", type=Path, help="one of its models, or a conversion of one")
    arguments = parser.parse_args()
    vectors = json.loads((arguments.bundle / "vectors.json").read_text())
    if not (cases := vectors.get("fixed_cases")):
        parser.error("The bundle has no fixed-shape graph. Export it with --fixed-rate HZ.")
    signals = [
        np.loadtxt(arguments.bundle / case["signal"], "f", delimiter=",", skiprows=1, usecols=1)
        for case in cases
    ]

    package, load = RUNTIMES[arguments.runtime]
    module = importlib.import_module(package)
    before = megabytes("VmRSS")
    run = load(module, arguments.model, cases[0]["rate"])
    errors = []
    for case, samples in zip(cases, signals, strict=True):
        (expected,) = case["expected"].values()
        embedding, quality = run(samples)
        errors += [
            *np.abs(embedding - expected["embedding"]),
            abs(quality.item() - expected["quality"]),
        ]
    started = time.process_time()
    for _ in range(100):
        run(signals[0])
    milliseconds = 10 * (time.process_time() - started)

    print(
        f"{arguments.model.stat().st_size:,} bytes; largest error {np.max(errors):.0e}; "
        f"{milliseconds:.1f} ms a call; peak memory {megabytes('VmHWM') - before:.0f} MB "
        "above the imported runtime's"
    )
    return 0 if np.max(errors) <= vectors["tolerance"] else 1


if __name__ == "__main__":
    raise SystemExit(main())
