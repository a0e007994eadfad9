"""What the sandbox lacks of Python's own modules. These files run inside it, so they keep to its subset of Python."""
