"""What the daemon's parts run on: threads, the log, the service manager."""
