"""Running a model on the CPU or on a GPU."""
