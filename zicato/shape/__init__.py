"""`zicato shape`: how well agents can use a command-line tool."""
