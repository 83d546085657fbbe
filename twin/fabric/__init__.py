"""What the fabric models need of the application: the engines, the ONNX reader and training."""
