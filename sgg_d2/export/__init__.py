"""A predictor as one ONNX file, traced from the very modules that it runs."""
