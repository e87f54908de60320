"""What holds against hostile code."""
