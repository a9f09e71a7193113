"""Estimation of dissolution times, diffusivities and activation energies from diameter curves."""
