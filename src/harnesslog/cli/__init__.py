"""Every command of `harnesslog`, one to a module."""
