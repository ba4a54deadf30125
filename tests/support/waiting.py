import time


def wait_for(condition, what="the condition", timeout=60, pause=0.02):
    """Returns the condition's first truthy value. A long wait asks less often, which leaves the CPU to other tests."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(max(pause, min(waited / 20, 0.25)))
    return value
