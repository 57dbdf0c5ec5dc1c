import time


def wait_for(probe, what="the condition", seconds=30, context=lambda: ""):
    """Return the first truthy value of `probe`."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}\n{context()}"
        time.sleep(0.02)
    return value
