"""One adapter module per model library, named after it. Each has two functions:

`build_architecture(model)` builds the published network without weights, for counting its layers.
`load(model)` returns a `Pretrained`, whose module maps N x C x H x W to the task's outputs.
"""
