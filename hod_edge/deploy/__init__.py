"""Preparing a model for a GPU: INT8, and building its engine ahead of time."""
