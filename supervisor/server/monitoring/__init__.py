"""What a server shows its operator: metrics and a log."""
