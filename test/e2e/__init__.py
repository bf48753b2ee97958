"""End-to-end tests, and the tiny models that other tests share."""
