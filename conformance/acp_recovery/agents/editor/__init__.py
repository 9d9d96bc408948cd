"""What an editor serves an agent in ACP v1: terminals and files."""
