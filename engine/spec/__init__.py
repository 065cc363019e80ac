"""What a user asks for, and its checks against a dataset's summary."""
