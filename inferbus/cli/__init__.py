"""The `inferbus` program. A command imports what it needs when it runs, so `--help` stays quick."""
