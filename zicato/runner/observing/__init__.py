"""Seeing an agent's model calls and tool calls without any change to its code."""
