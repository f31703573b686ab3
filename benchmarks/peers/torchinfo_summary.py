"""The torchinfo script for a torchvision model. Usage: NAME."""

import sys

import torchinfo
import torchvision

torchinfo.summary(torchvision.models.get_model(sys.argv[1]), (1, 3, 224, 224))
