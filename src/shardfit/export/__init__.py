"""What exports of all algorithms share: the ONNX frame, and the proof of parity."""
