"""From the encoder's outputs to a score and neighbours."""
