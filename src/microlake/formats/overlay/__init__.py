"""Read the clock, temperature and scale bar that an instrument draws on a video."""
