"""Deterministic code only. Runs in flight replay it, so the order of its activities must not change."""
