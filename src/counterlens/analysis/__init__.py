"""The analyses. They use only the hook interface, so they work on anyone's model."""
