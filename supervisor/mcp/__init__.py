"""The bridge to an MCP server. A worker loads this folder as a plugin, so its modules import each other relatively."""
