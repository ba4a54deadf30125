"""What the commands and the console share: status, check, errors, replay, compare, pauses and shares."""
