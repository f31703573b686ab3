"""One typed record for each image command: the source of its options, help, keywords and resume key."""

from cnncli.options import analysis, filters, models

# `operations/NAME.py` builds the operation of each.
COMMANDS = filters.COMMANDS | models.COMMANDS | analysis.COMMANDS
