"""The parts of the webdataset format."""
