import time


def wait_for(condition, what="the condition", timeout=60):
    """Returns the condition's first truthy value."""
    give_up_at = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < give_up_at, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(0.02)
    return value
