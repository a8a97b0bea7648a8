"""`PulseNetwork` as ONNX operators."""

import numpy as np

from bioauth.internal.arrays import Floats, Tensors
from bioauth_models.architecture import DERIVATIVE_KERNELS, HIDDEN_SIZE, KERNEL_SIZE, NORM_GROUPS
from bioauth_models.graph.builder import Value


def add_network(beats: Value, tensors: Tensors) -> Value:
    """One embedding for each of `beats`."""
    channels = beats.op("Conv", DERIVATIVE_KERNELS).standardised()
    hidden = channels.op("Pad", [0, 0, 1, 0, 0, 1])
    hidden = _block(hidden, tensors, "conv1", "norm1")
    hidden = _block(hidden, tensors, "conv2", "norm2")
    features = _bilstm(hidden, tensors).mean(0).op("Transpose", perm=[1, 0, 2]).reshape(0, -1)
    return features.op("Gemm", tensors["output.weight"], tensors["output.bias"], transB=1)


def _block(hidden: Value, tensors: Tensors, conv: str, norm: str) -> Value:
    pads = [KERNEL_SIZE // 2] * 2
    hidden = hidden.op("Conv", tensors[f"{conv}.weight"], tensors[f"{conv}.bias"], pads=pads)
    groups = hidden.reshape(0, NORM_GROUPS, -1)
    groups = groups.op("InstanceNormalization", np.ones(NORM_GROUPS), np.zeros(NORM_GROUPS))
    scale, shift = tensors[f"{norm}.weight"], tensors[f"{norm}.bias"]
    hidden = groups.reshape(0, len(scale), -1) * scale[:, None] + shift[:, None]
    return hidden.op("MaxPool", kernel_shape=[2], strides=[2]).op("Relu")


def _bilstm(hidden: Value, tensors: Tensors) -> Value:
    def both_directions(name: str) -> Floats:
        directions = [tensors[f"lstm.{name}_l0{suffix}"] for suffix in ("", "_reverse")]
        return np.stack([_in_onnx_gate_order(gates) for gates in directions])

    return hidden.op("Transpose", perm=[2, 0, 1]).op(
        "LSTM",
        both_directions("weight_ih"),
        both_directions("weight_hh"),
        np.concatenate([both_directions("bias_ih"), both_directions("bias_hh")], axis=1),
        direction="bidirectional",
        hidden_size=HIDDEN_SIZE,
    )


def _in_onnx_gate_order(gates: Floats) -> Floats:
    entry, forget, cell, output = np.split(gates, 4)
    return np.concatenate([entry, output, forget, cell])
