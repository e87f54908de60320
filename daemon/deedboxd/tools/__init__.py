"""What is built on runs: the agents' hooks, CI, comparisons, reports and set-up."""
