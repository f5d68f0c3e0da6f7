"""Calls to any aclnn operator: where it is, what it takes, and its arguments."""
