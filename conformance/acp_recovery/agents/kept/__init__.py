"""`--keep`: the sandbox as the agent found it at a failing recovery, and the means to repeat that recovery."""
