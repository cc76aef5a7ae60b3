"""Building, calibrating and editing a bank. Needs no torch."""
