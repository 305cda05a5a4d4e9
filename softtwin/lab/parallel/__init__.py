"""Running a job in shards, on local processes or on a Ray cluster."""
