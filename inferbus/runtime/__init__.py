"""What any long-running program needs: clocks, waits, the event loop, child processes and plugins."""
