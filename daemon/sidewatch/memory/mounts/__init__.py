"""Join the outside world to the mounts: roots and their folders, hooks, and what is due next."""
