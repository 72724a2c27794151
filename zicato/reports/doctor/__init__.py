"""`zicato doctor`: what would waste a night. It makes no run and calls no model."""
