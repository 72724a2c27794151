"""The kinds of agent: a function, a prompt, a program or Claude Code."""
