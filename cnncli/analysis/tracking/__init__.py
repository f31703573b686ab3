"""Multi-object tracking: a motion model, matching of boxes to tracks, and counting."""
