"""Many pictures: sources, video, the stack on disk, and folds."""
