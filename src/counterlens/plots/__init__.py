"""Tables in, figures out; the dashboard page."""
