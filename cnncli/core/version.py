"""The release's number, which the build also reads from here."""

__version__ = "0.3.0"
