"""Runs scenarios on an agent: steps go in, and a history comes out. Nothing here judges."""
