"""The diameter over time of one particle in each video, and its kinetics."""
