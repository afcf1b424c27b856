"""The torch source."""
