"""The strict half of an evolve: testing a challenger against the champion."""
