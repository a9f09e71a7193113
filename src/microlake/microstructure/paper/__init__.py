"""The methods of the bainite paper: per-segment classification from grey-level histograms."""
