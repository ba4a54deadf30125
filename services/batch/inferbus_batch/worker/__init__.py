"""`inferbus batch-worker`: runs the jobs of OpenAI's Batches API."""
