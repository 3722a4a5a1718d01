"""A small anchor-based one-stage detector of handwritten digits."""
