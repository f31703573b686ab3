"""What each command computes, as a small picklable object.

Each command has a module of its name here, whose `build` makes the operation from its record in `options/`.
"""
