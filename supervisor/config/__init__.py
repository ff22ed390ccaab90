"""The config file, the home folder and secret references."""
