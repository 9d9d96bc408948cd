"""A run from start to end: the preflight, the plan, the workers, retries and controls, and the recording of results."""
