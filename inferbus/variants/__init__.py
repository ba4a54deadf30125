"""Other models beside a step's own: canaries, a fallback and shadows."""
