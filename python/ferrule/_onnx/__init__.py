"""The ONNX importer. `importer` walks the graph; each family of operators has a file."""
