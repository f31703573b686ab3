"""Provenance records of output files, which decide whether an existing file is kept, replaced or an error."""
