"""The public functions of `cnncli`. They run the same operations as the commands."""
