"""From frames to verdicts, without torch."""
