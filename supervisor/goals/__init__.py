"""Goals: an objective pursued until a judge accepts it."""
