"""Filling, changing and calibrating a model's bank, without torch."""
