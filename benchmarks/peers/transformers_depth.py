"""The script from transformers' documentation. Usage: DIRECTORY INPUT OUTPUT."""

import sys

from transformers import pipeline

directory, source, destination = sys.argv[1:]
pipeline("depth-estimation", model=directory)(source)["depth"].save(destination)
