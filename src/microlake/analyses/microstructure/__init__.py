"""Phase fractions of micrographs, and verdicts on specimens."""
