"""Find how a read_only store differs from what the server gave, and put it back."""
