"""Every look at the host: its disk, git, /proc and kernel."""
