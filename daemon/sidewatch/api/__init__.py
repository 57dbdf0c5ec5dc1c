"""What `sidewatch memory ...` does to stores on the server. Only connection.py imports the SDK."""
