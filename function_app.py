"""The Functions host's entry point."""

import azure.durable_functions as df
import azure.functions as func

import activities
import toolloop
from orchestrators.tool_loop import tool_loop

app = df.DFApp(http_auth_level=func.AuthLevel.FUNCTION)

loop = toolloop.register(app, tools=activities, orchestrator=tool_loop)
