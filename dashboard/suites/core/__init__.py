"""Launching a run's files, and recording and keeping their results."""
