"""Writing a deterministic policy as an ONNX file, from the env's raw observations to its actions."""
