"""What leaves the host."""
