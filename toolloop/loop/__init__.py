"""The activities that orchestrators/tool_loop.py calls: model steps, program steps and tool calls."""
