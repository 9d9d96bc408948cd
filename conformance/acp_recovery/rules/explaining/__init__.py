"""What gives a finding on an agent its cause, its advice and its evidence. None of it changes a verdict."""
