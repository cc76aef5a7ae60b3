"""Metrics, the conformal threshold and Mahalanobis distances."""
