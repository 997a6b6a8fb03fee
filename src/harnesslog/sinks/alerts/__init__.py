"""Alerts: rules find trouble in runs, trouble makes incidents, and each change to one becomes a notice."""
