"""The hod-edge command: argument parsing and printing only."""
