"""Finding input files, dividing them into splits, and reading a split into batches. Nothing here imports Beam."""
