"""Tools: how they are declared, loaded and invoked."""
