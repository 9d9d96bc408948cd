"""What namespaces would give, for a Linux that allows none: seccomp hands chosen system calls to the worker to decide.

A program can change a call's arguments after they were read, so this stops accidents and not attacks.
"""
