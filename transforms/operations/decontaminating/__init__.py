"""Finding the documents that share words with evaluation items. Nothing here imports Beam."""
