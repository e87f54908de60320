"""A `Sandbox` in the shape that other programs expect. Each module needs the extra of its name.

They add no power: a model chooses commands and paths, and never the policy or a longer time limit.
"""
