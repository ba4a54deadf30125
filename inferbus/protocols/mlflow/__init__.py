"""An MLflow model in place of a function. `registry.py` and `rows.py` import MLflow, so they run in workers."""
