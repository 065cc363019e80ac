"""Random problems with a known effect, and how well calibrated the answers to them are."""
