"""Talking to a model: its deployment, the two protocols, its faults, and what a reply means."""
