"""The scripted model: a strict stand-in for a provider, on loopback."""
