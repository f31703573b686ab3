"""Array functions on images, independent of files and the command line."""
