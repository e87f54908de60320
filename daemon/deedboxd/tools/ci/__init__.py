"""Runs the steps of a CI job in the sandbox, and reports on them. `step` is the place to start reading.

Trusts: the runner, the workflow, and the base commit's profile. Not the checkout, nor anything a step wrote.
Guarantees: a step's grants come from the base commit alone. What a step writes reaches the runner only by
way of `file_commands`, and outside the workspace it ends with the job.
"""
