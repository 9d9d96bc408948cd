"""One self-contained page. It has no script and fetches nothing, and its policy would forbid both."""
