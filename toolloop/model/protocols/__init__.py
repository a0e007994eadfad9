"""The two wire protocols. Each builds a request and reads a reply, and does no I/O."""
