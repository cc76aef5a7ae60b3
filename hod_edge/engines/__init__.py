"""Precision variants of the encoder, and the TensorRT engines built from them."""
