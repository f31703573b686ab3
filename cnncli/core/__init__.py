"""Value types, strips, errors, limits and the run context, which all other packages use."""
