"""Web search for searchWeb."""
