"""The toolsets that come with Stepwell: skills, knowledge, and the tools of MCP servers."""
