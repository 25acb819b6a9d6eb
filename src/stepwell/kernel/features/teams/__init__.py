"""The tools by which a model works with other agents: sub-agents, messages between them, and handoffs."""
