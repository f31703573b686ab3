"""`cnn warm`: a daemon that keeps libraries and models loaded, and the client that forwards commands to it.

The daemon imports the libraries and then forks workers. A worker runs one command at a time on the client's
file descriptors, and is reused with its model still loaded.
"""
