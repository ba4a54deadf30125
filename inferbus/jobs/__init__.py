"""What the gateway and the batch workers share: the catalog of files and jobs, and the files' bytes."""
