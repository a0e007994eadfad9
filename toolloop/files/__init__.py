"""Files in and out: what a message brings, and what tools and programs make. docs/files.md describes both."""
