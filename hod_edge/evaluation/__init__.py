"""How well a detector does on images whose answer is known."""
