"""The detector and its verdicts."""
