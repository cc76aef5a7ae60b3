"""The study of embedding dimension against FPR95, which bench/dimensions.py runs."""
