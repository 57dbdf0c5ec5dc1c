"""What `sidewatch demo` runs: the real daemon, a small agent, and a stand-in for its worker."""
