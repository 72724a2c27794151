"""What zicato keeps on disk: epochs, journals, runs and generations."""
