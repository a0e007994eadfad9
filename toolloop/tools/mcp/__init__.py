"""The tools of MCP servers; docs/mcp.md describes mcp.json. Only an app that has that file imports this package."""
