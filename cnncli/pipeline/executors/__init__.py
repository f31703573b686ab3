"""Running a job's items on threads, on forked processes, or on a Dask cluster."""
