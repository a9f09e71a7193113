"""Synthetic videos and micrographs with exact ground truth."""
