"""The passes and walks of any `Recurrence`."""
