"""Keeps the program under test away from the machine: namespaces, the sandbox, its processes and their cleanup."""
