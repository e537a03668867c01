"""One tick of the policy's process: its command, its cameras, and the call to ONNX Runtime."""
