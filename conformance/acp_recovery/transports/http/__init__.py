"""ACP over Streamable HTTP: a POST for each message to the agent, and streams of events for those from it."""
