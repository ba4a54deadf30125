"""What happens to a request at one stage, and where it goes next. Nothing here does I/O."""
