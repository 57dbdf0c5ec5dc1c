"""What the kernel tells the daemon: file events, writers, scans and processes."""
