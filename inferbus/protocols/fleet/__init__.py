"""`fleet` in place of `url`: calls go to the replicas that the reloader says hold a label's version."""
