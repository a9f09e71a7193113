"""The point count: which points to draw, and the phase fractions that their answers give."""
