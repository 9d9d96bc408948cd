"""What the user asked for: the options, profiles, installed packages and secrets."""
