"""Phase classification and specimen statistics for micrographs of etched metal."""
