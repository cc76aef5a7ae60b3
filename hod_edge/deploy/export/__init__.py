"""The whole detector as one ONNX graph, for programs in other languages. It needs onnx."""
