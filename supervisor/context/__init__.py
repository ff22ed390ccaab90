"""What a message or a prompt takes from the folder that the user works in."""
