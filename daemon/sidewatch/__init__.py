"""A sidecar for self-hosted agent workers. The public Python API is `sidewatch.worker`."""

__version__ = "0.3.0"
