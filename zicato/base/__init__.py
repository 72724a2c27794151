"""What every layer uses: errors, events, text, files, statistics and secrets."""
