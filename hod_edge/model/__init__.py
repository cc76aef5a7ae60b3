"""What a detector consists of, and the .hod file that holds it."""
