"""Charts over binary trees, filled by the CKY recurrence."""
