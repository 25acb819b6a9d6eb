"""`MCPServer`: the client side of the Model Context Protocol."""
