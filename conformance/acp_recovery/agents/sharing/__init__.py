"""Runs several scenarios in one store and, where their steps allow it, in one process of the agent."""
