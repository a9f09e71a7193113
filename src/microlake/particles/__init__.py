"""Particle detection, tracking and measurement."""
