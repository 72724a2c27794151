"""`zicato compare`: a paired test of any two versions of the agent, on the live board."""
