"""The `toolloop` command, the local host and the demo model. A deployed app never imports it."""
