"""Array functions on depth: the fit to metres, point clouds, and the distances of objects."""
