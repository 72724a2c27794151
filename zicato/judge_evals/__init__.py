"""`zicato judges`: measuring judges against labels."""
