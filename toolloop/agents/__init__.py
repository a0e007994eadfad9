"""Agents: the instructions, tools, model and budgets with which a run works. docs/agents.md describes the files."""
