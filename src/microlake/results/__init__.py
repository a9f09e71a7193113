"""Published results: reading gold, the output directory, exports and label suggestions."""
