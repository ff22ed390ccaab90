"""The web panel. It draws pages and reads forms; every rule is in the operations that the command line calls too."""
