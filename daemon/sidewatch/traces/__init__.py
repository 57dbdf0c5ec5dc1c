"""What spans mean: the convention, the dialects, and runs. Nothing here does I/O on spans."""
