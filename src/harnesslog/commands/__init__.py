"""Commands that need more than one of control, inspector and testing."""
