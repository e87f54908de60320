"""What stops an agent that takes another route, but not code that is written to get past."""
