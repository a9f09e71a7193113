"""Training and held-out scoring of particle models."""
