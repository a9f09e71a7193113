"""Label files: readers, writers, and their pairing with sources."""
