import time


def wait_for(probe, what="the condition", seconds=30, context=lambda: ""):
    """Return the first truthy value of `probe`."""
    deadline, pause = time.monotonic() + seconds, 0.02
    while not (value := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}\n{context()}"
        time.sleep(pause)
        pause = min(pause * 1.3, 0.2)  # A probe can cost a scrape.
    return value
