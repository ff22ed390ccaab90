"""`pepe serve`: the HTTP API and the WebSocket."""
