"""One picture: its pixels, decoding, and the resize."""
