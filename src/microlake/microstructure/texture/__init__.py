"""The default method: per-pixel classification from filter bank and DINOv2 features."""
