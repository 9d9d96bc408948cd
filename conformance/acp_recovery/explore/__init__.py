"""Looks for failures that the catalogue lacks: generates scenarios, groups what fails by cause, and shrinks it."""
