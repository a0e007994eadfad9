"""The life of a run: its admission, approvals, end and erasure."""
