"""The app's tools. Each function marked `@tool` in a file here becomes an activity that the model can call."""
