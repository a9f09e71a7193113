"""The Python API. `microlake` exports its functions, and the command line calls them."""
