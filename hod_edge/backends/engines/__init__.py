"""TensorRT engines: precisions, building, caching and loading."""
