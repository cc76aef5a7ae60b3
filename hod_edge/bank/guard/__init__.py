"""`Guard`: the scorer, bank and threshold of a detector, on the embeddings of any network."""
