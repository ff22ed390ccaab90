"""One module for each section, with its `ROUTES`."""
