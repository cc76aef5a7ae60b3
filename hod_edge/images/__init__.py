"""Decoding, the one resize, and the sources that images come from."""
