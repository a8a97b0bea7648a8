"""The network, its ONNX graph and private training. Private: use `bioauth`."""
