"""Compare a field with the training fields: areas of no phase, magnification and colour."""
