"""Random clients, faults and a checker. See docs/testing.md."""
