"""Dense rules."""
