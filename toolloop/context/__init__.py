"""What the model is shown: the conversation so far, its summary, and the tools."""
