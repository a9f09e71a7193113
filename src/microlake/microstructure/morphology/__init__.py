"""Region size, mean free path and banding of a phase, in the manner of ASTM E1245 and E1268.

Lengths are in pixel heights, and `pixel_aspect` is a pixel's width over its height. Angles are
counterclockwise from the horizontal of the displayed image.
"""
