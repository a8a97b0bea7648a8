"""The ONNX graph, from raw samples to an embedding, in standard operators alone."""
