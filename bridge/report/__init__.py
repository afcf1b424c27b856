"""Text, JSON, JUnit and HTML, all from the same results."""
