"""Read and write videos, stacks, sequences and stills. `registry` lists one reader per format."""
