"""What each release printed, sent and stored, and the tests that hold later versions to it."""
