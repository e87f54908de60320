"""Runs as steps of a CI job: the runner's secrets, the base branch's profile, and the reports."""
