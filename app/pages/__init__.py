"""The HTML pages: the home page, and a model's report."""
